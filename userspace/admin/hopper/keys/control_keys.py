"""Control epochs: the separate root keys under which nodes reach the controller."""

import secrets
from dataclasses import dataclass, field, replace
from hashlib import sha512

from hopper.keys import keyplan
from hopper.keys.keyplan import Distribution, Plan
from hopper.protocol import DATA_EPOCHS, KEY_SIZE, Parameters


@dataclass(frozen=True)
class ControlEpoch:
    """Each seed is the hash of the one before, so a restored controller can still hear nodes in a later epoch."""

    number: int
    parameters: Parameters
    distribution: Distribution
    seed: bytes = field(repr=False)
    plan: Plan = field(repr=False)
    members: dict[str, str]

    @property
    def wire_number(self) -> int:
        return DATA_EPOCHS + self.number % DATA_EPOCHS

    @property
    def root_keys(self) -> list[bytes]:
        return [sha512(b"r" + self.seed + bytes([index])).digest()[:KEY_SIZE] for index in range(self.parameters.keys)]

    def later(self, number: int) -> "ControlEpoch":
        seed = self.seed
        for _ in range(self.number, number):
            seed = sha512(b"n" + seed).digest()[: len(seed)]
        return replace(self, number=number, seed=seed)


@dataclass(frozen=True)
class ControlKeys:
    """The live control epochs, oldest first. `due` says that a rotation has been asked for and has not begun."""

    epochs: list[ControlEpoch]
    sending: int
    due: bool = False

    @property
    def rotating(self) -> bool:
        return len(self.epochs) > 1

    @property
    def retires_next(self) -> bool:
        return self.rotating and self.sending == self.epochs[-1].number

    def admit(self, distribution: Distribution, macs: int, forwarders: dict[str, str]) -> "ControlKeys":
        """With a share for each new forwarder and class."""
        epochs = []
        for epoch in self.epochs:
            plan = keyplan.extend(epoch.plan, epoch.parameters.macs, forwarders.values(), distribution, macs)
            epochs.append(replace(epoch, members=forwarders | epoch.members, plan=plan))
        return replace(self, epochs=epochs)

    def learn(self, parameters: Parameters, distribution: Distribution, forwarders: dict[str, str]) -> "ControlKeys":
        """Begins a rotation. Classes keep their places in the tag if they can, so that older backups stay right."""
        (old,) = self.epochs
        new = replace(old.later(old.number + 1), members=forwarders)
        if (old.parameters, old.distribution) != (parameters, distribution):
            plan = keyplan.draw(distribution, parameters.macs, forwarders.values())
            new = replace(new, parameters=parameters, distribution=distribution, plan=plan)
        return ControlKeys([old, new], self.sending).admit(distribution, parameters.macs, forwarders)

    def step(self) -> "ControlKeys":
        """Switches, or retires, if a rotation is under way."""
        newest = self.epochs[-1]
        return replace(self, epochs=[newest]) if self.sending == newest.number else replace(self, sending=newest.number)


def create(parameters: Parameters, distribution: Distribution, forwarders: dict[str, str]) -> ControlKeys:
    plan = keyplan.draw(distribution, parameters.macs, forwarders.values())
    return ControlKeys([ControlEpoch(1, parameters, distribution, secrets.token_bytes(32), plan, forwarders)], 1)
