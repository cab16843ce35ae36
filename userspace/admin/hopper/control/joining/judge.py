"""Which node of the policy an applicant is, or why it is none."""

import json
from dataclasses import dataclass, replace

from hopper.control.joining.credentials import Credential, CredentialError
from hopper.control.joining.exchange import FOR_GOOD, FOR_NOW, PROLOGUE, Application
from hopper.domain import Domain, joiners
from hopper.policy.model import Identity, Joining

UNKNOWN = "the policy does not name it; 'hopper status' has the line to add"
REVOKED = "its key was revoked or replaced, and can never join again"


@dataclass
class Finding:
    """It has a `node`, or else a `reason`. `keys` are the fingerprints of its own key, and of its certificate's.

    The last of them is the one that admits it. `entry` is what would name it in the policy, unless it was refused.
    """

    keys: list[bytes]
    node: str = ""
    reason: str = ""
    kind: int = FOR_NOW
    subject: str = ""
    issuer: str = ""
    entry: str = ""

    def refused(self, reason: str, kind: int = FOR_NOW) -> "Finding":
        self.node, self.reason, self.kind, self.entry = "", reason, kind, ""
        return self


class Judge:
    """For one policy."""

    def __init__(self, joining: Joining, controller_key: bytes) -> None:
        self.joining, self._controller_key = joining, controller_key
        self._nodes = {identity: node for node, identity in joining.nodes.items()}

    def find(self, domain: Domain, application: Application, now: float) -> Finding:
        key = joiners.fingerprint(application.key)
        found = Finding([key], self._nodes.get(Identity(key), ""), entry=f"{{key: {key.hex()}}}")
        try:
            if application.certificates and not found.node:
                self._certified(found, application, now)
        except CredentialError as error:
            return found.refused(str(error), FOR_NOW if error.may_pass else FOR_GOOD)
        if any(joiners.is_shut_out(domain, key) for key in found.keys):
            return found.refused(REVOKED, FOR_GOOD)
        if not found.node:
            return replace(found, reason=UNKNOWN)
        if found.node in domain.revoked_nodes:
            return found.refused("its node is revoked", FOR_GOOD)
        if joiners.holder_of(domain, found.node) not in (None, *map(joiners.mark_of, found.keys)):
            return found.refused("another key has joined as this node; 'hopper replace' shuts that one out")
        return found

    def _certified(self, found: Finding, application: Application, now: float) -> None:
        vouched = PROLOGUE + self._controller_key + application.key
        credential = Credential(application.certificates, application.signature, vouched)
        found.subject, found.issuer = credential.subject, credential.issuer
        found.keys.append(credential.key)
        named = {name: self._nodes.get(Identity(b"", name, found.subject), "") for name in self.joining.authorities}
        # Two authorities may have the same certificate, and only one that names the subject can admit it.
        for name in sorted(named, key=lambda name: not named[name]):
            if credential.is_from(self.joining.authorities[name], now):
                ca, subject = (json.dumps(text, ensure_ascii=False) for text in (name, found.subject))
                found.node = named[name]
                found.entry = f"{{ca: {ca}, subject: {subject}}}" if found.subject else found.entry
                return
        if any(named.values()):
            raise CredentialError("its certificate is not from the authority that the policy names for that subject")
