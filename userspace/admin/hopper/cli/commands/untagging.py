"""untag."""

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from hopper import frames
from hopper.cli.commands import Result
from hopper.packets.parsing import split
from hopper.protocol import ENCRYPTED
from hopper.state import store
from hopper.traffic import capture
from hopper.traffic.capture import Capture, Record
from hopper.traffic.decryption import Keyring
from hopper.util import files, prose
from hopper.util.errors import HopperError

_EVERYONE = b"\xff" * 6


def untag(file: str, output: Path, as_json: bool, state: Path | None = None) -> Result:
    source, counts, piped = Capture(file, progress=True), Counter[str](), str(output) == "-"
    if piped and as_json:
        raise HopperError("the capture and --json would share standard output; give -o a file")
    if output.exists() and Path(file).exists() and output.samefile(file):
        raise HopperError(f"{output}: this is the capture itself, whose tags would be lost; give -o another name")
    status, keyring = 0, None
    if state:
        with store.transaction(state) as opened:
            keyring = Keyring(opened.outline())
    with nullcontext(sys.stdout.buffer) if piped else files.replacing(output) as target:
        target.write(capture.pcap_header())
        try:
            for record in source:
                kind, plain = _untag(record, keyring)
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
    if counts["encrypted"]:
        cause = "they are of no live epoch, cut short or changed" if state else "give --state DIR to decrypt them"
        warnings.append(f"warning: left {prose.plural(counts['encrypted'], 'encrypted packet')} unchanged; {cause}")
    stripped = counts["stripped"] + counts["decrypted"]
    line = f"Wrote {output}: {prose.plural(counts.total(), 'packet')}, {stripped:,} of them untagged here"
    line += f" and {counts['decrypted']:,} of those decrypted." if state else "."
    data = {"packets": counts.total(), "stripped": stripped}
    data |= {kind: counts[kind] for kind in ("decrypted", "encrypted", "malformed")}
    return Result([] if piped else [line], data, warnings, status)


def _untag(record: Record, keyring: Keyring | None) -> tuple[str, Record]:
    if not frames.is_tagged(record.frame):
        return "plain", record
    # Zeros stand in for what the capture's snap length has cut off, and are cut off again.
    missing = min(max(record.length - len(record.frame), 0), capture.MAX_FRAME)
    frame = record.frame + bytes(missing)
    try:
        # With no policy to list them, any address that came in a frame to everyone may be a broadcast address.
        broadcasts = [split(frame).receiver] * frame.startswith(_EVERYONE)
        if not frames.claim_of(frame, broadcasts=broadcasts)[1].flags & ENCRYPTED:
            plain = frames.untag(frame, broadcasts=broadcasts)
            return "stripped", record._replace(frame=plain[: max(len(plain) - missing, 14)], length=len(plain))
    except ValueError:
        return "malformed", record
    if keyring and (decrypted := keyring.decrypt(record.frame)):
        return "decrypted", record._replace(frame=decrypted, length=len(decrypted))
    return "encrypted", record
