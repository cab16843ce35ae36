"""The usual causes of drops and of a node's absence: each one's name, what it means and what to do.

`{holder}` is the node that tags for `{sender}`. `{machine}` is that for a network or floating address, else the sender.
"""

from hopper.protocol import IP_PROTOCOL
from hopper.state.survey import REVOKED, SILENT, UNENROLLED, UNHEARD

# For the reasons that have one usual cause.
USUAL = {
    "replay": (
        "cloned_node",
        "every packet repeats a sequence number, so {machine} has a clone with a copy of its keys and state, "
        "or its packets are being replayed",
        "find the second machine. If it is yours, run 'hopperctl unload' there, delete /var/lib/hopper/*.lease, and "
        "give it a file from 'hopper spare'; if not, run 'hopper revoke {machine}'",
    ),
    "no_room": (
        "no_room",
        "it has no replay window left, as when {machine} has many clones or keeps losing its state",
        "'hopper rekey' frees the windows; on firmware, raise CONFIG_HOPPER_SENDERS",
    ),
    "untagged": (
        "untagged",
        "the packets have no tag, so {sender} has no keys loaded, or is being impersonated",
        "run 'hopperctl doctor' on {holder}",
    ),
    "bad_tag": (
        "wrong_keys",
        "the tags are wrong: they are forged, made with another domain's keys, or changed on the way",
        "if {sender} did send them, look for NAT or a proxy on the path; if not, trace them from that interface",
    ),
    "bad_seal": (
        "changed_payload",
        "the MACs are right and the seal is not, so the payload was changed on the way, or forged with keys that "
        "were taken from forwarders",
        "look for a proxy or a faulty link on the path; if there is none, find the forwarder and revoke it",
    ),
    "unsolicited": (
        "unsolicited",
        "the replies match no request: they come late, from another port, or from another address than the one asked",
        "if the server answers from another port, add 'reply: any-port' to the flow",
    ),
    "too_big": ("mtu", "the link's MTU cannot hold a tagged packet", "run 'hopperctl doctor' on {node}"),
    "malformed": (
        "malformed",
        "something on the path fragments the packets or adds IP options",
        "check each link's MTU against the policy's 'mtu' with 'hopperctl doctor'",
    ),
    "revoked": (
        "revoked_flow",
        "{machine} still uses keys that were withdrawn",
        "see why 'hopper status' has it behind",
    ),
    "no_key": ("no_key", "it holds no key for that address", "check its addresses in the policy, and 'hopper status'"),
    "rate_limited": ("rate_limited", "a legacy rule's rate is used up", "raise that rule's 'rate'"),
}
USUAL["wrong_port"] = USUAL["bad_tag"]
LIMITED = (
    "replay_flood",
    "'replay: limit' is cutting many copies of the same packets, which come from a recording or a loop",
    "trace them from that interface; first copies still pass",
)
OTHER_ADDRESS = (
    "unsolicited",
    "the replies match no request. They come from {address}, so {sender} may have been asked at {siblings}; "
    "or they come late, or from another port",
    "ask {sender} at {address}, or have its server bind each address by itself; "
    "if it answers from another port, add 'reply: any-port' to the flow",
)
TOO_EARLY_TO_TAG = (
    "untagged",
    "at the present stages {sender} does not tag this flow, and {node} enforces",
    "raise both ends to the stage tag, or lower {node} to it",
)
PAST_THE_GATEWAY = (
    "untagged",
    "the packets have no tag, so they have come by another way than {holder}, or are forged, or it does not check",
    "route {sender} through {holder} alone, and run 'hopperctl doctor' there",
)
NOT_ADMITTED = (
    "not_admitted",
    "this flow of an unmanaged host travels untagged, and {node} did not admit it, so it has an earlier bundle",
    "see whether 'hopper status' has {node} behind",
)
UNMANAGED_TAGGED = (
    "unmanaged_tagged",
    "the packets have tags, although a flow of an unmanaged host has none: a node has an earlier policy, or they "
    "are forged",
    "if the unmanaged host still runs HOPPER, run 'hopperctl unload' there; if not, trace them from that interface",
)
SHUT_OUT = ("revoked_node", "{revoked} is revoked, so its flows have ended", "'hopper replace {revoked}' restores them")
CAUGHT_UP = (
    "{machine} and this node now have the present keys, so one has just caught up, or another machine uses old keys",
    "ask again in half a minute; if this is still here, look for a clone of {machine} or for replayed packets",
)
WAKE = "{node} catches up when it next wakes; firmware must call hopper_sync() before it sends or expects a packet"
ABSENT = {
    REVOKED: ("revoked_node", "it is revoked", "'hopper replace {node}' gives its place to a clean machine"),
    UNENROLLED: ("not_enrolled", "it is not enrolled, so it gets no keys", "run 'hopper enrol {node}'"),
    UNHEARD: (
        "never_heard",
        "it has never reached the controller",
        "load its enrolment and start hopperd; then run 'hopperctl doctor' there and on the routers between",
    ),
    SILENT: (
        "silent",
        "it does not answer the controller",
        "run 'hopperctl doctor' there and on the routers between, which finds a firewall against protocol "
        f"{IP_PROTOCOL}",
    ),
}
