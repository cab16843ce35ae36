"""What every store does: it loads and saves a domain, and keeps its policies, installations and documents."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hopper.domain import Domain
from hopper.domain.abilities import Abilities, Reader
from hopper.policy.channels import Grants, Pair
from hopper.state import journal, records
from hopper.state.passage import DOCUMENT, Passage
from hopper.state.records import Record
from hopper.state.versions import FORMAT_VERSION, version_of
from hopper.util.errors import HopperError

# Grants are kept in parts: those in force, of those the ones to encrypt and the ones that wait until they can be,
# and under each epoch's number what is revoked in it.
_CURRENT, _ENCRYPTED, _WITHHELD = 0, -1, -2


class StateError(HopperError):
    """The state cannot be used."""


class UnavailableError(StateError):
    """A later try may succeed."""


class BusyError(UnavailableError):
    """Another is writing."""


class MovedError(StateError):
    """The domain is not here, for a move has taken it away or has yet to bring all of it."""


@dataclass(slots=True)
class Installation:
    """One machine that is, or may become, a node. Its generation is 0 until it has reached the controller.

    `abilities` are what it last reported, and None where nothing can be said. One that has ended has no key.
    """

    identifier: bytes
    node: str
    number: int
    spare: bool
    generation: int
    key: bytes = field(repr=False)
    abilities: Abilities | None = None


def readers_of(installations: Iterable[Installation]) -> list[Reader]:
    return [Reader(one.node, one.number if one.spare else None, can) for one in installations if (can := one.abilities)]


class Store(ABC):
    """A connection to the state. All but `version` and `close` is for use inside `transaction`."""

    def __init__(self, name: str) -> None:
        self._name, self._empty = name, True
        self._writes = False
        self._entries: list[dict[str, Any]] = []
        self._live: list[Installation] = []

    def load(self, node: str | None = None) -> Domain | None:
        """The domain, if there is one. With `node`, only the flows of its addresses, devices and groups are read."""
        if self._empty:
            return None
        domain = replace(self.bare(), readers=readers_of(self.installations()))
        return domain if node == "" else self.with_flows(domain, None if node is None else _served(domain, node))

    def bare(self) -> Domain:
        """The outline without its `readers`, which take a pass over all installations. It cannot judge a rekey."""
        if self._empty:
            raise no_domain(self._name)
        if mark := self.passage():
            raise MovedError(f"{self._name}: {mark}")
        with self._checked():
            return records.decode(self._records())

    def with_flows(self, domain: Domain, addresses: list[bytes] | None = None) -> Domain:
        """A domain that `load` returned, with the flows from and to these addresses and no others, or with all."""
        with self._checked():
            epochs = [replace(epoch, revoked=self._grants(epoch.number, addresses)) for epoch in domain.epochs]
            grants, encrypted, withheld = (self._grants(at, addresses) for at in (_CURRENT, _ENCRYPTED, _WITHHELD))
        return domain.with_same_hosts(epochs=epochs, grants=grants, encrypted=encrypted, withheld=withheld)

    def reload(self, known: Domain) -> Domain:
        """The whole domain. It shares its flows with the whole domain `known`, if the policy gives the same."""
        domain = self.require("")
        if any(getattr(domain, name) != getattr(known, name) for name in ("policy_digest", "next_expiry", "timed")):
            return self.with_flows(domain)
        with self._checked():
            epochs = [replace(epoch, revoked=self._grants(epoch.number, None)) for epoch in domain.epochs]
            withheld = self._grants(_WITHHELD, None)
        return replace(domain, epochs=epochs, grants=known.grants, encrypted=known.encrypted, withheld=withheld)

    def require(self, node: str | None = None) -> Domain:
        if domain := self.load(node):
            return domain
        raise no_domain(self._name)

    def outline(self) -> Domain:
        """The domain without its flows, which are most of a large one."""
        return self.require("")

    def save(self, old: Domain | None, new: Domain, action: str, details: Iterable[str] = ()) -> Domain:
        """Replaces `old`, as it was loaded, with `new`, logs that, and returns `new`. Flows not loaded stay."""
        self._write(old, new)
        self._entries.append(journal.entry(new, action, list(details)))
        return new

    def installations(self, node: str | None = None, ended_too: bool = False) -> list[Installation]:
        if node is not None or ended_too or self._writes:
            return self._installations(node, ended_too)
        self._live = self._live or self._installations(None, False)
        return self._live

    def count_installations(self, node: str) -> int:
        """All that it has ever had."""
        return len(self.installations(node, ended_too=True))

    def highest_installation(self, node: str) -> int:
        return max((one.number for one in self.installations(node, ended_too=True)), default=0)

    def passage(self) -> Passage | None:
        with self._checked():
            return Passage.decode(data) if (data := self.document(DOCUMENT)) else None

    def copy_from(self, source: "Store") -> None:
        """Puts all that another store has, but for its log, in place of what this one has."""
        domain = source.require()
        self._clear(for_arrival=True)
        self._write(None, domain)
        for digest in filter(None, _policies_of(domain)):
            self.add_policy(source.policy(digest))
        for name in source.documents():
            self.put_document(name, source.document(name))
        for one in source.installations(ended_too=True):
            self.add_installation(one)

    def leave(self, mark: Passage) -> None:
        """Wipes all but the log. The version keeps release 0.1.0 from starting another domain here."""
        self._clear(for_arrival=False)
        self._put_records(FORMAT_VERSION, [])
        self.put_document(DOCUMENT, mark.encode())

    def _write(self, old: Domain | None, new: Domain) -> None:
        self._put_records(version_of(new), records.encode(new))
        self._empty = False
        were, are = _grant_tables(old) if old else {}, _grant_tables(new)
        for part in were.keys() | are.keys():
            if (before := were.get(part, {})) is not (after := are.get(part, {})):
                changed = [pair for pair, granted in after.items() if before.get(pair) != granted]
                self._put_grants(part, changed + [pair for pair in before if pair not in after], after)
        self._keep_policies(_policies_of(new))

    def _start(self, write: bool) -> None:
        """Of each transaction."""
        self._writes, self._entries, self._live = write, [], []

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(error) from None

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def transaction(self, write: bool = False) -> AbstractContextManager["Store"]:
        """A writer waits for any other, and its changes count only if the block ends without an error."""

    @abstractmethod
    def version(self) -> int:
        """Changes when another connection has written."""

    @abstractmethod
    def fingerprint(self) -> object:
        """Changes with the domain, and not with its installations."""

    @abstractmethod
    def log(self) -> Iterator[dict[str, Any]]:
        """The entries of earlier transactions, oldest first."""

    @abstractmethod
    def replace_log(self, entries: list[dict[str, Any]]) -> None: ...

    @abstractmethod
    def verify(self) -> None:
        """Checks what loading the domain does not read."""

    @abstractmethod
    def add_policy(self, source: bytes) -> None:
        """After the domain that names it has been saved."""

    @abstractmethod
    def policy(self, digest: bytes) -> bytes:
        """The text of the policy in force, or of the one before a trial."""

    @abstractmethod
    def document(self, name: str) -> bytes | None:
        """Documents are whatever else belongs to the domain. Backups and moves take them along."""

    @abstractmethod
    def documents(self) -> list[str]:
        """Their names, in order."""

    @abstractmethod
    def put_document(self, name: str, data: bytes | None) -> None:
        """None removes it."""

    @abstractmethod
    def add_installation(self, one: Installation) -> None: ...

    @abstractmethod
    def end_installations(self, node: str, spares_too: bool) -> None: ...

    @abstractmethod
    def move_keys_on(self, installations: Iterable[Installation]) -> None:
        """Never back, whichever controller has had them in between."""

    @abstractmethod
    def put_abilities(self, installations: Iterable[Installation]) -> None: ...

    @abstractmethod
    def image(self) -> bytes:
        """The whole as an SQLite file."""

    @abstractmethod
    def damaged(self, cause: object) -> StateError: ...

    @abstractmethod
    def _installations(self, node: str | None, ended_too: bool) -> list[Installation]: ...

    @abstractmethod
    def _records(self) -> Iterable[Record]: ...

    @abstractmethod
    def _put_records(self, version: int, new: list[Record]) -> None: ...

    @abstractmethod
    def _keep_policies(self, digests: tuple[bytes, bytes]) -> None: ...

    @abstractmethod
    def _grants(self, part: int, addresses: list[bytes] | None) -> Grants: ...

    @abstractmethod
    def _put_grants(self, part: int, changed: list[Pair], new: Grants) -> None: ...

    @abstractmethod
    def _clear(self, for_arrival: bool) -> None: ...


def no_domain(place: object) -> StateError:
    return StateError(f"{place}: no domain here; check --state, or create one with 'hopper apply'")


def too_new(place: object, version: int) -> StateError:
    return StateError(f"{place}: state format {version}, and this hopper reads {FORMAT_VERSION}; upgrade hopper")


def _policies_of(domain: Domain) -> tuple[bytes, bytes]:
    return domain.policy_digest, domain.trial.previous if domain.trial else b""


def _served(domain: Domain, node: str) -> list[bytes]:
    hosts = set(domain.hosts_of(node))
    hosts |= {name for name, one in domain.profiles.items() if one.shared_by and not hosts.isdisjoint(one.shared_by)}
    found = [address for host in hosts for address in domain.addresses[host]]
    found += domain.unmanaged if node in domain.forwarders else ()
    found += [address for address, group in domain.groups.items() if not hosts.isdisjoint(group.members)]
    return found


def _grant_tables(domain: Domain) -> dict[int, Grants]:
    in_force = {_CURRENT: domain.grants, _ENCRYPTED: domain.encrypted, _WITHHELD: domain.withheld}
    return in_force | {epoch.number: epoch.revoked for epoch in domain.epochs}
