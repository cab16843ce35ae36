"""Each check of docs/protocol.md, wherever the code makes it, and how to take it out.

A suite has what to build, the tests to run, and for each file rows of (the check, its code, what replaces that).
"""

from typing import NamedTuple

OFF, ON = "0", "1"


class Suite(NamedTuple):
    targets: str
    tests: str
    files: dict[str, list[tuple[str, str, str]]]


COMMON = {
    "common/packet.h": [
        ("two VLAN tags at most", "tags < 2", "tags < 3"),
        ("only protocol 253 is tagged", " && network[9] == HOPPER_IP_PROTOCOL", ""),
        ("only next header 253 is tagged", " && network[6] == HOPPER_IP_PROTOCOL", ""),
        ("IPv4's version, and no options", "ip[0] != 0x45", OFF),
        ("IPv4's length covers its header", "ip_len < 20", OFF),
        ("cut short of IPv4's length", "ip_len > len", OFF),
        ("no IP fragment", "hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS", OFF),
        ("a group MAC address over IPv4", "to_group && !hopper_is_multicast(HOPPER_IPV4, ip + 16)", OFF),
        ("IPv6's version", "ip[0] >> 4 != 6", OFF),
        ("cut short of IPv6's length", "40 + content_len > len", OFF),
        ("a group MAC address over IPv6", "to_group && ip[24] != 0xff", OFF),
        ("cut short in the tag", "len < HOPPER_HEADER_LEN + tag_len", OFF),
        ("our version", "(header[0] & ~HOPPER_FLAGS) != HOPPER_VERSION << 4", "header[0] & 0xc"),
        ("reserved flags", "(header[0] & ~HOPPER_FLAGS) !=", "(header[0] & 0xf0) !="),
        ("flags only with ports", "packet->flow.flags && !hopper_has_ports(packet->flow.protocol)", OFF),
        *(
            (f"no next protocol {name}", f"protocol == HOPPER_{name}{end}", OFF + end)
            for name, end in [
                *((f"PROTO_{name}", " ||") for name in ("HOP_BY_HOP", "ROUTING", "FRAGMENT", "AH", "OPTIONS")),
                ("IP_PROTOCOL", ";"),
            ]
        ),
        ("cut short in TCP's header", "? len < 20 ||", "?"),
        ("cut short in TCP's options", " || len < (transport[12] >> 4) * 4u", ""),
        ("cut short in UDP's header", ": len < 8)", ": 0)"),
        ("cut short in ICMP's header", "if (len < 8)", "if (0)"),
        ("cut short in a fragment header", "packet->payload_len < HOPPER_FRAGMENT_LEN", OFF),
        ("a fragment header's reserved byte", " || fragment[1]", ""),
        ("a fragment header's reserved bits", " || field & 0x6", ""),
        ("IPv4's identification has 16 bits", "packet->fragment_id > 0xffff", OFF),
        ("a piece ends by 65,535", "packet->fragment_offset + size <= 0xffff", ON),
        ("a piece with more to come is whole", "packet->more_pieces && size % 8", OFF),
        ("no flags in Ethernet mode", " || packet->flow.flags ||", " ||"),
        ("no protocol in Ethernet mode", " || packet->flow.protocol ||", " ||"),
        ("cut short of a frame's content", "2 + content_len > packet->payload_len", OFF),
        ("the tag's length", "packet->tag_len != params->tag_len", OFF),
        ("the tag's padding", "+ used) & padding_mask", "+ used) & padding_mask & 0"),
        ("the port field", "if (hopper_shows_ports(packet) &&", "if (0 &&"),
        ("a first piece shows its port", "&& !packet->fragment_offset;", "&& !packet->in_pieces;"),
    ],
    "common/tag.h": [
        ("the first half of a MAC", "(low_difference & low)", "(low_difference & low & 0)"),
        ("the second half of a MAC", "(high_difference & high)", "(high_difference & high & 0)"),
        ("the last MAC", "&& i < count;", "&& i + 1 < count;"),
    ],
    "common/window.h": [
        ("a number that was seen", " || *seen & bit", ""),
        ("a number older than the window", "window->head - sequence >= HOPPER_WINDOW_LEN", OFF),
        ("numbers up to a stored head", "memset(window->seen, 0xff,", "memset(window->seen, 0,"),
    ],
    "common/legacy.h": [
        ("no rule admits a fragment", "hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS", OFF),
        ("a rule's senders", "!(legacy->restricted >> kind & 1)", ON),
    ],
    "common/allowance.h": [("a rule's rate", "next > now + HOPPER_SECOND", OFF)],
}

ROUTER = {
    "common/packet.h": [("only a listed address is for broadcast", "== hopper_get_le(32, flow->receiver)", "!= 0")],
    "bpf/hopper.bpf.c": [
        (
            "untagged",
            "&scratch->origin))\n\t\treturn HOPPER_UNTAGGED;",
            "&scratch->origin))\n\t\treturn HOPPER_LEGACY;",
        ),
        ("broadcast", "if (scratch->packet.claims_broadcast &&", "if (0 &&"),
        ("unknown_epoch", " && epochs[i].id == id", ""),
        ("the control flow alone", "if (hopper_is_control(scratch->packet.epoch) &&", "if (0 &&"),
        ("bad_tag", "return HOPPER_BAD_TAG;", "return HOPPER_PASSED;"),
    ],
}

ENDPOINT = {
    "bpf/endpoint.bpf.c": [
        ("untagged", "skb->ifindex, HOPPER_UNTAGGED);", "skb->ifindex, HOPPER_LEGACY);"),
        ("broadcast", "else if (packet->claims_broadcast &&", "else if (0 &&"),
    ],
    "bpf/endpoint/receive.h": [
        ("unknown_epoch", " || hopper_epoch_id(config->epochs[epoch].number, false) != packet->epoch", ""),
        ("bad_tag", "verdict = HOPPER_BAD_TAG;", "verdict = HOPPER_PASSED;"),
        ("revoked", "verdict = HOPPER_REVOKED;", "verdict = HOPPER_PASSED;"),
        ("replay", "\tif (fresh)\n", "\tif (1)\n"),
        ("no_room", "inbound->instances < CONFIG_HOPPER_INSTANCES", ON),
        ("unsolicited", "return HOPPER_UNSOLICITED;", "return HOPPER_PASSED;"),
        ("a frame's type", "return HOPPER_WRONG_PORT;", "return HOPPER_PASSED;"),
    ],
    "bpf/endpoint/requests.h": [
        ("a reply's remote port", "flow->flags & HOPPER_ANY_PORT ? ANY_REMOTE_PORT", "1 ? ANY_REMOTE_PORT"),
        ("a reply's local port", "[port % BLOCK_PORTS / 64] >> port % 64 & 1)", "[port % BLOCK_PORTS / 64])"),
    ],
    "bpf/endpoint/send.h": [
        ("no_flow", "if (!entry)\n\t\treturn HOPPER_NO_FLOW;", "if (!entry)\n\t\treturn HOPPER_PASSED;"),
        ("too_big", "added + work->len > link_mtu ?", "0 ?"),
    ],
    "common/packet.h": [("802.3's length is no EtherType", "content_len < HOPPER_TYPE_MIN ?", "1 ?")],
}

MODULE = {
    "common/roles.h": [("the control flow alone", "to_us) ?: use;", "to_us);")],
    "kernel/untagged.c": [("untagged", "verdict = HOPPER_UNTAGGED;", "verdict = HOPPER_LEGACY;")],
    "kernel/receive.c": [
        ("broadcast", "if (packet->claims_broadcast &&", "if (0 &&"),
        ("unknown_epoch", "epoch->summary->number, false) == id)", "epoch->summary->number, false) <= id)"),
        ("bad_tag", "verdict = HOPPER_BAD_TAG;", "verdict = HOPPER_PASSED;"),
        ("revoked", "verdict = HOPPER_REVOKED;", "verdict = HOPPER_PASSED;"),
        ("unsolicited", "return HOPPER_UNSOLICITED;", "return HOPPER_PASSED;"),
        ("a frame's type", "return HOPPER_WRONG_PORT;", "return HOPPER_PASSED;"),
        ("tagged pieces join only each other", "DEFRAG_USER = 0x484f5050", "DEFRAG_USER = IP_DEFRAG_LOCAL_DELIVER"),
    ],
    "kernel/inbound.c": [
        ("replay", "? HOPPER_PASSED : HOPPER_REPLAY;", "? HOPPER_PASSED : HOPPER_PASSED;"),
        ("no_room", "verdict = HOPPER_NO_ROOM;", "verdict = HOPPER_PASSED;"),
    ],
    "kernel/filter.c": [
        ("no_flow", " && may_leave_as_it_is(&context, skb))", " || may_leave_as_it_is(&context, skb))")
    ],
    "kernel/ethernet.c": [("too_big", "min_t(u32, READ_ONCE(context->dev->mtu), U16_MAX)", "U16_MAX")],
}

# Few tests bear on these, and naming them saves time.
MODULE_STATE = {
    "common/roles.h": [
        ("a live control epoch", "hopper_epoch_id(summary->control[i].number, true) == packet->epoch", ON)
    ],
    "kernel/requests.c": [
        ("a reply's remote port", "flow->flags & HOPPER_ANY_PORT ? ANY_REMOTE_PORT", "1 ? ANY_REMOTE_PORT"),
        ("a reply's local port", "(test_bit(bit, block->ports[0]) ||", "(1 ||"),
    ],
    "kernel/send.c": [
        ("the lease's end", "(u64)atomic64_read(out->entry->sequence) >= READ_ONCE(context->node->lease.end)", OFF),
        ("too_big for a piece", "out->mtu < overhead(out) + HOPPER_FRAGMENT_LEN + HOPPER_MIN_PIECE", OFF),
    ],
}

POLICY = {
    "userspace/admin/hopper/policy/services.py": [("no key for a wrapper", "number in FORBIDDEN_PROTOCOLS", OFF)],
    "userspace/admin/hopper/policy/rules.py": [
        ("a tunnel needs saying", "next(filter(is_tunnel, services), None)", OFF)
    ],
}

CONTROLLER = {
    "userspace/admin/hopper/control/doorman.py": [
        ("rate_limited", "whole_at > now + _BURST_SECONDS", OFF),
        ("a duplicate is free", "if one and one.expects(sealed))", "if one)"),
    ],
    "userspace/admin/hopper/control/wire.py": [
        ("bad_tag", "if not hmac.compare_digest(", "if 0 and not hmac.compare_digest(")
    ],
}

_HOSTS = " ".join(
    f"tests/test_host_{name}.py" for name in ("receive", "groups", "send", "ethernet", "control", "stages")
)
_QUICK = "not every_length and not vectors and not damaged_frames"
SUITES = {
    "common": Suite("build/tests/core.so", "tests/test_core.py -k 'not every_length and not damaged_frames'", COMMON),
    "router": Suite("node", f"tests/test_router.py -k 'native and {_QUICK}'", ROUTER),
    "endpoint": Suite("node", f"{_HOSTS} -k 'bpf and {_QUICK}'", ENDPOINT),
    "module": Suite("node build/kernels/6.12/module/hopper.ko", f"{_HOSTS} -k '6.12 and {_QUICK}'", MODULE),
    "module's state": Suite(
        "node build/kernels/6.12/module/hopper.ko",
        f"{_HOSTS} tests/test_host_edges.py -k '6.12 and (reverse or raw_socket or end_of_its or narrow)'",
        MODULE_STATE,
    ),
    "policy": Suite("node", "tests/admin/test_admin_policy.py -k errors", POLICY),
    "controller": Suite(
        "node", "tests/admin/test_admin_doorman.py tests/test_controller.py -k 'doorman or allowance'", CONTROLLER
    ),
}
