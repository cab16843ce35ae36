"""What status says of joining."""

import time

from hopper.domain import Domain
from hopper.state.reports import Knock
from hopper.util import prose, times

_SHOWN = 10
# A node that is refused for good comes back once an hour.
_RECENT_SECONDS = 2 * 3600


def recent(knocks: list[Knock]) -> list[Knock]:
    """Those that keep coming stand first."""
    found = (one for one in knocks if one.last > time.time() - _RECENT_SECONDS)
    return sorted(found, key=lambda one: (one.tries == 1, -one.last))


def describe(domain: Domain, knocks: list[Knock]) -> list[str]:
    if not (joining := domain.settings.joining):
        return []
    lines = [f"Frames of joining are let in at these greeters: {prose.names(joining.greeters)}."] * bool(
        joining.greeters
    )
    lines += ["", "Knocking:"] * bool(knocks)
    for one in knocks[:_SHOWN]:
        ago = times.describe_duration(max(time.time() - one.last, 0))
        lines.append(f"  {one.mac} at {one.greeter} {one.interface}, {ago} ago, with the key {one.key}")
        if one.subject:
            lines.append(f"    certificate for {one.subject}, issued by {one.issuer}")
        lines.append(f"    to admit it, add under 'joining':  NODE: {one.entry}" if one.entry else f"    {one.reason}")
    return lines + [f"and {len(knocks) - _SHOWN} more; --json lists them all"] * (len(knocks) > _SHOWN)
