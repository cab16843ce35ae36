"""untag."""

import sys
from pathlib import Path

from hopper.cli.commands import Result
from hopper.operations.untagging import untag_capture
from hopper.state import State
from hopper.util import prose
from hopper.util.errors import HopperError


def untag(file: str, output: Path, as_json: bool, state: State | None = None) -> Result:
    piped = str(output) == "-"
    if piped and as_json:
        raise HopperError("the capture and --json would share standard output; give -o a file")
    counts, warnings, is_whole = untag_capture(file, sys.stdout.buffer if piped else output, state)
    if counts["malformed"]:
        warnings.append(f"warning: left {prose.plural(counts['malformed'], 'packet')} with a malformed tag unchanged")
    if counts["encrypted"]:
        cause = "they are of no live epoch, cut short or changed" if state else "give --state DIR to decrypt them"
        warnings.append(f"warning: left {prose.plural(counts['encrypted'], 'encrypted packet')} unchanged; {cause}")
    stripped = counts["stripped"] + counts["decrypted"]
    line = f"Wrote {output}: {prose.plural(counts.total(), 'packet')}, {stripped:,} of them untagged here"
    line += f" and {counts['decrypted']:,} of those decrypted." if state else "."
    data = {"packets": counts.total(), "stripped": stripped}
    data |= {kind: counts[kind] for kind in ("decrypted", "encrypted", "malformed")}
    return Result([] if piped else [line], data, warnings, int(not is_whole))
