"""Each subcommand calls its operation, and puts the result into lines and JSON for the command line to print."""

from dataclasses import dataclass, field
from typing import Any

from hopper.domain import Domain


@dataclass
class Result:
    """`raw` goes out as it is, in place of the lines."""

    lines: list[str]
    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    status: int = 0
    is_large: bool = False  # indenting JSON takes ten times as long as writing it
    raw: bytes = b""


def summary(domain: Domain) -> dict[str, Any]:
    rekey = {"step": domain.step, "queued": bool(domain.rekey_reasons())}
    trial = {"deadline": domain.trial.deadline} if domain.trial else None
    return {"domain": domain.name, "serial": domain.serial, "rekey": rekey, "trial": trial}
