"""backup and restore."""

import getpass
import sys
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.operations import backups
from hopper.state import State, recovery
from hopper.util.errors import HopperError


def backup(state: State, output: Path, passphrase_file: Path | None) -> Result:
    domain = backups.back_up(state, output, lambda: _passphrase(passphrase_file, twice=True))
    lines = [f"Wrote {output}: domain {domain.name}, serial {domain.serial}."]
    return Result([*lines, state.log_advice], summary(domain))


def restore(file: Path | None, state: State, log: Path | None, passphrase_file: Path | None, finish: bool) -> Result:
    domain, waits = backups.restore(file, state, log, lambda: _passphrase(passphrase_file), finish)
    result = Result([], {**summary(domain), "waiting_for": recovery.obstacles(domain)})
    if domain.recovery:
        result.lines = [
            f"Restored domain {domain.name}. It issues nothing yet, and waits for:",
            *(f"  {one}" for one in waits),
        ]
        return result
    result.lines = [f"Restored domain {domain.name}. It goes on at serial {domain.serial}, in epoch {domain.sending}."]
    result.lines.append("Nodes and spares that were issued after the backup must be issued again.")
    if waits:
        result.warnings.append("warning: it has not caught up; revoke again whatever was revoked after the backup")
    return result


def _passphrase(path: Path | None, twice: bool = False) -> str:
    if path:
        try:
            return path.read_text("utf-8-sig").partition("\n")[0]
        except (OSError, ValueError) as error:
            raise HopperError(
                f"{path}: {getattr(error, 'strerror', 'not UTF-8')}; give a file with the passphrase"
            ) from None
    if not sys.stdin.isatty():
        raise HopperError("there is no terminal to ask for the passphrase; give --passphrase-file")
    try:
        passphrase = getpass.getpass("Passphrase: ")
        if twice and getpass.getpass("Again: ") != passphrase:
            raise HopperError("the two passphrases differ; nothing was written")
    except EOFError:
        raise HopperError("no passphrase was given; nothing was written") from None
    return passphrase
