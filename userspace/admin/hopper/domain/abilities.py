"""What a node's software can read, and what it lacks for a bundle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hopper.bundle.layout import Type
from hopper.suites import SUITES
from hopper.util import prose

# The records that release 0.1.0 cannot read, in the policy's words.
_FEATURES = {
    Type.REPLAY_LIMIT: "replay: limit",
    Type.PROTECTED: "a host's interfaces",
    Type.ROUTING: "legacy rules for routing",
    Type.ISOLATE: "isolate",
    Type.UNMANAGED: "unmanaged",
    Type.SHARED: "shared_by",
    Type.JOIN: "joining",
    Type.GREET: "greeters",
    Type.RELAY_KEY: "relay",
}
_ALL_FEATURES = sum(1 << record for record in _FEATURES)
_ALL_SUITES = sum(1 << suite.number for suite in SUITES.values())


@dataclass(frozen=True, slots=True)
class Room:
    """A node's limits, with 0 for one that it does not have. Only firmware has `memory`. docs/channel.md has them."""

    storage: int = 0
    memory: int = 0
    entries: int = 0
    senders: int = 0
    flows_per_sender: int = 0
    macs: int = 0


@dataclass(frozen=True, slots=True)
class Abilities:
    """`suites` has a bit for each suite's number, and `records` one for each type of a bundle's records."""

    release: str
    suites: int
    records: int
    room: Room | None = None

    @property
    def ends_flows(self) -> bool:
        """Whether it reads expiry records. In firmware they would only take up room."""
        return self.room is not None and not self.room.memory

    @property
    def takes_invitations(self) -> bool:
        """The same nodes do. Firmware has no need, since its bundle gives it its address."""
        return self.ends_flows

    @property
    def reads_all(self) -> bool:
        """Whether it can lack nothing that this release might ask for."""
        return self.suites & _ALL_SUITES == _ALL_SUITES and self.records & _ALL_FEATURES == _ALL_FEATURES

    def suite_names(self) -> list[str]:
        return [name for name, suite in SUITES.items() if self.suites >> suite.number & 1]

    def record_types(self) -> list[int]:
        return [number for number in range(self.records.bit_length()) if self.records >> number & 1]

    def lacks(self, suites: Iterable[str], features: Iterable[Type] = ()) -> list[str]:
        """In the policy's words."""
        missing = sorted({name for name in suites if not self.suites >> SUITES[name].number & 1})
        return missing + [_FEATURES[record] for record in sorted(features) if not self.records >> record & 1]


# The first release did not report its abilities: suites 1 and 2, and records 1 to 27.
FIRST_RELEASE = Abilities("0.1.0", 0b110, (1 << Type.LINK_KEY + 1) - 2)


class Reader(NamedTuple):
    """An installation whose abilities are known. `spare` is its number if it is one."""

    node: str
    spare: int | None
    abilities: Abilities

    def __str__(self) -> str:
        spare = "" if self.spare is None else f"spare {self.spare}, "
        return f"{self.node} ({spare}release {self.abilities.release})"


Shortfalls = dict[Reader, list[str]]


def describe(found: Shortfalls) -> str:
    """Who cannot read what, and the remedy."""

    def parts() -> Iterator[str]:
        for lack in sorted({lack for lacks in found.values() for lack in lacks}):
            yield f"{prose.names([str(one) for one in found if lack in found[one]], 200)} cannot read '{lack}'"

    is_partial = any(one.abilities.release != FIRST_RELEASE.release for one in found)
    hint = " (on Linux, reload the module too; firmware reads only the suites that it was built with)" * is_partial
    return f"{'; '.join(parts())}; upgrade each{hint} and let it report to the controller, or revoke it"
