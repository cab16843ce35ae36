"""Which hosts reach each other with nothing in between that checks."""

from collections.abc import Mapping

from hopper.policy.model import Host
from hopper.policy.problems import quote


def unchecked(one: Host, other: Host, isolates: Mapping[str, bool]) -> str | None:
    """Why the policy does not hold between the two, and the remedy. `isolates` has each delegate's setting."""
    if one.unmanaged and other.unmanaged:
        return "both are unmanaged, so only a forwarder between them would check; put one behind a delegate"
    pairs = ((near, far) for near in one.shared_by or (one,) for far in other.shared_by or (other,))
    return next(filter(None, (_between(near, far, isolates) for near, far in pairs if near is not far)), None)


def _between(one: Host, other: Host, isolates: Mapping[str, bool]) -> str | None:
    for name in (name for name in one.holders if name in other.holders and name in isolates):
        are_devices = bool(one.via and other.via)
        if not isolates[name]:
            where = f"both are behind {quote(name)}" if are_devices else f"{quote(name)} is the other's delegate"
            return f"{where} and nothing checks there; add 'isolate: true' to {quote(name)}"
        if are_devices and one.port and one.port == other.port:
            return f"both are on {quote(one.port)} of {quote(name)}; give each a 'port' of its own"
        if are_devices and not (one.port and other.port):
            return f"they may share a port of {quote(name)}; give each its 'port'"
    return None
