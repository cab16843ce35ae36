"""untag."""

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from hopper import capture, files, frames, prose
from hopper.capture import Capture, Record
from hopper.commands import Result
from hopper.errors import HopperError


def untag(file: str, output: Path, as_json: bool) -> Result:
    source, counts, piped = Capture(file, progress=True), Counter[str](), str(output) == "-"
    if piped and as_json:
        raise HopperError("the capture and --json would share standard output; give -o a file")
    if output.exists() and Path(file).exists() and output.samefile(file):
        raise HopperError(f"{output}: this is the capture itself, whose tags would be lost; give -o another name")
    status = 0
    with nullcontext(sys.stdout.buffer) if piped else files.replacing(output) as target:
        target.write(capture.pcap_header())
        try:
            for record in source:
                kind, plain = _untag(record)
                counts[kind] += 1
                target.write(capture.pcap_record(plain))
                # The other end of a pipe may be watching a live capture.
                if piped and file == "-":
                    target.flush()
        except (HopperError, KeyboardInterrupt) as error:
            if not counts:
                raise
            # What came before the damage, or before Ctrl-C, may be all that there will ever be.
            source.warnings.append(f"{str(error) or 'interrupted'}; kept the packets before that")
            status = 1
    warnings = list(source.warnings)
    if counts["malformed"]:
        warnings.append(f"warning: left {prose.plural(counts['malformed'], 'packet')} with a malformed tag unchanged")
    line = f"Wrote {output}: {prose.plural(counts.total(), 'packet')}, {counts['stripped']:,} of them untagged here."
    data = {"packets": counts.total(), "stripped": counts["stripped"], "malformed": counts["malformed"]}
    return Result([] if piped else [line], data, warnings, status)


def _untag(record: Record) -> tuple[str, Record]:
    if not frames.is_tagged(record.frame):
        return "plain", record
    # Zeros stand in for what the capture's snap length has cut off, and are cut off again.
    missing = min(max(record.length - len(record.frame), 0), capture.MAX_FRAME)
    try:
        plain = frames.untag(record.frame + bytes(missing))
    except ValueError:
        return "malformed", record
    return "stripped", record._replace(frame=plain[: max(len(plain) - missing, 14)], length=len(plain))
