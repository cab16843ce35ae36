"""Copies a capture without its tags."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hopper import frames
from hopper.packets.headers import EVERYONE
from hopper.packets.parsing import split
from hopper.protocol import ENCRYPTED
from hopper.state import State
from hopper.traffic import capture
from hopper.traffic.capture import Capture, Record
from hopper.traffic.decryption import Keyring
from hopper.util import files
from hopper.util.errors import HopperError


class Untagged(NamedTuple):
    """`counts` are of plain, stripped, decrypted, encrypted and malformed packets."""

    counts: Counter[str]
    warnings: list[str]
    is_whole: bool


def untag_capture(file: str, output: Path | BinaryIO, state: State | None) -> Untagged:
    source, counts = Capture(file, progress=True), Counter[str]()
    if isinstance(output, Path) and output.exists() and Path(file).exists() and output.samefile(file):
        raise HopperError(f"{output}: this is the capture itself, whose tags would be lost; give -o another name")
    is_whole, keyring = True, Keyring(state.outline()) if state else None
    with files.replacing(output) if isinstance(output, Path) else nullcontext(output) as target:
        target.write(capture.pcap_header())
        try:
            for record in source:
                kind, plain = _untag(record, keyring)
                counts[kind] += 1
                target.write(capture.pcap_record(plain))
                # The other end of a pipe may be watching a live capture.
                if target is output and file == "-":
                    target.flush()
        except (HopperError, KeyboardInterrupt) as error:
            if not counts:
                raise
            # What came before the damage, or before Ctrl-C, may be all that there will ever be.
            source.warnings.append(f"{str(error) or 'interrupted'}; kept the packets before that")
            is_whole = False
    return Untagged(counts, source.warnings, is_whole)


def _untag(record: Record, keyring: Keyring | None) -> tuple[str, Record]:
    if not frames.is_tagged(record.frame):
        return "plain", record
    # Zeros stand in for what the capture's snap length has cut off, and are cut off again.
    missing = min(max(record.length - len(record.frame), 0), capture.MAX_FRAME)
    frame = record.frame + bytes(missing)
    try:
        # With no policy to list them, any address that came in a frame to everyone may be a broadcast address.
        broadcasts = [split(frame).receiver] * frame.startswith(EVERYONE)
        if not frames.claim_of(frame, broadcasts=broadcasts)[1].flags & ENCRYPTED:
            plain = frames.untag(frame, broadcasts=broadcasts)
            return "stripped", record._replace(frame=plain[: max(len(plain) - missing, 14)], length=len(plain))
    except ValueError:
        return "malformed", record
    if keyring and (decrypted := keyring.decrypt(record.frame)):
        return "decrypted", record._replace(frame=decrypted, length=len(decrypted))
    return "encrypted", record
