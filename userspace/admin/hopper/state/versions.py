"""A state has the first version while release 0.1.0 would read it rightly, which keeps the way back open."""

from hopper.domain import Domain, Epoch
from hopper.keys.control_keys import ControlEpoch

FIRST_VERSION, FORMAT_VERSION = 1, 2


def version_of(domain: Domain) -> int:
    """Encryption needs the sealed suite, so the flows, of which only some may be loaded, need no look."""
    epochs: list[Epoch | ControlEpoch] = [*domain.epochs, *domain.control.epochs]
    is_sealed = domain.settings.parameters.sealed or any(epoch.parameters.sealed for epoch in epochs)
    is_newer = is_sealed or domain.has_features or domain.joined or domain.shut_keys
    has_grants = domain.timed or any(epoch.lapsed for epoch in domain.epochs)
    has_newer_text = domain.policy_is_newer or (domain.trial and domain.trial.previous_is_newer)
    return FORMAT_VERSION if is_newer or has_grants or has_newer_text else FIRST_VERSION
