"""A domain in memory, how it changes, and what each node is given. Nothing here touches a disk or a network."""

from hopper.domain.model import LEARN, RETIRE, Domain, Epoch, Recovery, Trial

__all__ = ["LEARN", "RETIRE", "Domain", "Epoch", "Recovery", "Trial"]
