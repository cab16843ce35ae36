"""policy."""

import base64
from pathlib import Path

from hopper.cli.commands import Result
from hopper.operations.history import export, stored, text_of
from hopper.state import State
from hopper.state.history import Serial
from hopper.util import prose
from hopper.util.errors import HopperError


def policy(
    state: State,
    serial: tuple[int, int | None] | None,
    file: str | None,
    output: Path | None,
    force: bool,
    as_json: bool,
) -> Result:
    found = stored(state, Serial(*serial) if serial else None)
    revision, files = found.revision, [found.only(file)] if file else found.files
    if file and output:
        raise HopperError("--file prints one file, and -o writes them all; give one of the two")
    data = {
        "domain": found.domain.name,
        "serial": found.serial.number,
        "if_serial": str(found.serial),
        "in_force": revision.digest == found.domain.policy_digest,
        "sha256": revision.digest.hex(),
        "applied": {"serial": revision.serial, "time": revision.time or None, "user": revision.user or None},
        "files": [
            {"name": name, "text": text_of(own), "base64": base64.b64encode(own).decode()}
            for name, own in (files if as_json else ())
        ],
    }
    what = f"the policy of serial {found.serial}" + f", from {revision.user} at {revision.time}" * bool(revision.user)
    advice = [f"Apply your edit of it with --if-serial {found.serial}."] * (serial is None and not file)
    if output and output != Path("-"):
        main, warnings = export(files, output, force)
        others = f" and {prose.plural(len(files) - 1, 'included file')}" * (len(files) > 1)
        return Result([f"Wrote {main}{others}: {what}.", *advice], data | {"written": str(main)}, warnings)
    if as_json:
        return Result([], data)
    if len(files) > 1:
        # Beside one's own old copies of the others, the main file alone would pass for the policy in force.
        advice = [f"warning: it includes {prose.names([one.name for one in files[1:]])}; -o DIR writes them all"]
    return Result([], warnings=[f"This is {what}.", *advice], raw=files[0].data)
