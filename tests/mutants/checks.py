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
        ("our version", "(header[0] & ~HOPPER_FLAGS) != HOPPER_VERSION << 4", "header[0] & 0x8"),
        ("reserved flags", "(header[0] & ~HOPPER_FLAGS) !=", "(header[0] & 0xf0) !="),
        (
            "flags only with ports",
            "packet->flow.flags & HOPPER_PORT_FLAGS && !hopper_has_ports(packet->flow.protocol)",
            OFF,
        ),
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
        ("no flags in Ethernet mode", " || packet->flow.flags & HOPPER_PORT_FLAGS ||", " ||"),
        ("no protocol in Ethernet mode", "packet->flow.protocol || 2 +", "2 +"),
        ("cut short of a frame's content", "2 + content_len > packet->payload_len", OFF),
        ("a first piece shows its port", "&& !packet->fragment_offset;", "&& !packet->in_pieces;"),
        ("an encrypted transport header waits", " || hopper_is_encrypted(&packet->flow) ||", " ||"),
    ],
    "common/fields.h": [
        ("the tag's length", "packet->tag_len != params->tag_len", OFF),
        ("the tag's padding", "+ used) & padding_mask", "+ used) & padding_mask & 0"),
        ("the port field", "return !hopper_shows_ports(packet) ||", "return 1 ||"),
        ("only a sealed suite encrypts", "hopper_is_encrypted(&packet->flow) && !for_secrets", OFF),
        ("no free bits in Ethernet mode", "flow->family == HOPPER_ETHERNET || ", ""),
        ("the receiver's free bits leave some", "flow->receiver_free >= bits", OFF),
        ("the sender's free bits leave some", "flow->sender_free >= bits", OFF),
        ("no free bits for a group", "flow->receiver_free && hopper_is_to_group(broadcasts, flow)", OFF),
        ("a decrypted transport header is whole", "return HOPPER_MALFORMED;", "return HOPPER_PASSED;"),
        ("a decrypted port", "return hopper_has_right_port(packet) ?", "return 1 ?"),
    ],
    "common/message.c": [
        ("bad_tag", "return HOPPER_BAD_TAG;", "(void)0;"),
        ("bad_seal", "return HOPPER_BAD_SEAL;", "(void)0;"),
        ("a group's seal is BLAKE3's", "if (to_group && !HOPPER_HAS(LEAN))", "if (0)"),
    ],
    "common/bundle.c": [
        ("no secrets in a control epoch", " && !bundle->summary.control_count;", ";"),
        ("no encrypted flow in another suite", "may_encrypt ? HOPPER_FLAGS", "1 ? HOPPER_FLAGS"),
        ("no network in another suite", "return for_secrets ? check_network", "return 1 ? check_network"),
    ],
    "common/tag.h": [
        ("the first half of a seal", "(hopper_get_le(64, tag) ^ hopper_get_le(64, seal))", OFF),
        ("the second half of a seal", "(hopper_get_le(64, tag + 8) ^ hopper_get_le(64, seal + 8))", OFF),
        ("the MACs cover a network's addresses", "if (!hopper_has_network(flow))", "if (1)"),
        ("the first half of a MAC", "(low_difference & low)", "(low_difference & low & 0)"),
        ("the second half of a MAC", "(high_difference & high)", "(high_difference & high & 0)"),
        ("the last MAC", "&& i < count;", "&& i + 1 < count;"),
    ],
    "common/window.h": [
        ("a number that was seen", "if (*seen & bit)", "if (0)"),
        ("a number behind the ring", "newest - word >= HOPPER_WINDOW_WORDS", OFF),
        ("a jump leaves no holes", "sequence - window->head >= HOPPER_WINDOW_LEN", "sequence - window->head >> 20"),
        ("nor does the rest of its oldest word", "= bit | (bit - 1);", "= 0;"),
        ("what was seen is no hole", "? ~*oldest :", "? ~0ull :"),
        ("a number older than the window", "window->head - sequence >= HOPPER_WINDOW_LEN", OFF),
        ("numbers up to a stored head", "memset(window->seen, 0xff,", "memset(window->seen, 0,"),
    ],
    "common/holes.h": [
        ("a hole is filled once", "hole->missing &= ~bit;", "(void)0;"),
        ("a hole's word", "hole->word == sequence / 64", ON),
        ("a hole's time", " && page->all[i].until > now", ""),
    ],
    "common/routing.h": [
        ("OSPF's version", "ospf[0] == (is_ipv4 ? 2 : 3)", ON),
        ("BGP's port opens no connection", " && answers)", " && (answers || 1))"),
        ("nor reaches a service's port", "to >= FIRST_CLIENT_PORT", ON),
        ("BFD's single hop", " && hops == 255", ""),
        ("BFD's echo", "hops >= 254", ON),
        ("RIP's port", "hopper_get_be(16, udp + 2) == port", ON),
    ],
    "common/legacy.h": [
        ("OSPF's groups", "group == 5 || group == 6", ON),
        ("RIP's group", "group == 9", ON),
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

SEALED_ROUTER = {
    "common/fields.h": [
        ("no secrets in a control epoch", " && !hopper_is_control(packet->epoch);", ";"),
        ("no free bits in a control epoch", "return for_secrets && hopper_cut_flow", "return hopper_cut_flow"),
    ],
    "bpf/hopper.bpf.c": [("`replay: limit` is off by default", " && router->summary.limits_replays", "")],
    "bpf/copies.h": [
        ("a flood is cut", "return count >= ALLOWED_COPIES;", "return false;"),
        ("the last allowed copy", "return count >= ALLOWED_COPIES;", "return count >= ALLOWED_COPIES - 1;"),
        ("a flood keeps its place", "(entry & COUNT_MASK) > ALLOWED_COPIES ?", "0 ?"),
    ],
}

ENDPOINT = {
    "bpf/endpoint/arrive.h": [
        ("untagged", "int verdict = HOPPER_UNTAGGED;", "int verdict = HOPPER_LEGACY;"),
        ("broadcast", "else if (work->packet.claims_broadcast &&", "else if (0 &&"),
    ],
    "bpf/endpoint/receive.h": [
        ("unknown_epoch", " || hopper_epoch_id(config->epochs[epoch].number, false) != packet->epoch", ""),
        ("bad_tag", "verdict = HOPPER_BAD_TAG;", "verdict = HOPPER_PASSED;"),
        ("revoked", "verdict = HOPPER_REVOKED;", "verdict = HOPPER_PASSED;"),
        ("replay", "return fresh ? HOPPER_PASSED", "return 1 ? HOPPER_PASSED"),
        ("no_room", "inbound->instances < CONFIG_HOPPER_INSTANCES", ON),
        ("unsolicited", "return HOPPER_UNSOLICITED;", "return HOPPER_PASSED;"),
        ("a frame's type", "return HOPPER_WRONG_PORT;", "return HOPPER_PASSED;"),
    ],
    "common/replies.h": [("a reply's remote port", "flow->flags & HOPPER_ANY_PORT ?", "1 ?")],
    "bpf/endpoint/requests.h": [
        ("a reply's local port", "BLOCK_PORTS / 64] >> port % 64 & 1)", "BLOCK_PORTS / 64])"),
    ],
    "bpf/endpoint/send.h": [
        ("no_flow", "HOPPER_REPLY)))\n\t\treturn HOPPER_NO_FLOW;", "HOPPER_REPLY)))\n\t\treturn HOPPER_PASSED;"),
        ("too_big", "added + work->len > link_mtu ?", "0 ?"),
    ],
    "common/packet.h": [("802.3's length is no EtherType", "content_len < HOPPER_TYPE_MIN ?", "1 ?")],
}

MODULE = {
    "common/roles.h": [("the control flow alone", "to_us) ?: use;", "to_us);")],
    "kernel/untagged.c": [("untagged", "verdict = HOPPER_UNTAGGED;", "verdict = HOPPER_LEGACY;")],
    "kernel/keyring.c": [("unknown_epoch", "summary->number, false) == id)", "summary->number, false) <= id)")],
    "kernel/receive.c": [
        ("broadcast", "if (packet->claims_broadcast &&", "if (0 &&"),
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
        ("a live control epoch", "hopper_epoch_id(summary->control[i].number, true) != packet->epoch", OFF)
    ],
    "kernel/requests.c": [
        ("a reply's local port", "(test_bit(bit, block->ports[0]) ||", "(1 ||"),
    ],
    "kernel/send.c": [
        ("the lease's end", "(u64)atomic64_read(out->entry->sequence) < READ_ONCE(context->node->lease.end)", ON),
        ("too_big for a piece", "hopper_piece_len(&out->packet, out->mtu) ?", "1 ?"),
    ],
}

SEALED_ENDPOINT = {
    "bpf/endpoint/receive.h": [
        ("bad_seal", "verdict = HOPPER_BAD_SEAL;", "verdict = HOPPER_PASSED;"),
        ("a network has one window", "{ work->packet.keyed, config", "{ work->packet.flow, config"),
        ("a network has one revocation", "epoch, &work->packet.keyed))", "epoch, &work->packet.flow))"),
    ],
}

_ALWAYS_ENCRYPTED = {"common/roles.h": [("encrypted at every stage", " || hopper_is_encrypted(flow) ||", " ||")]}

ENDPOINT_SENDS_SECRETS = {
    **_ALWAYS_ENCRYPTED,
    "bpf/endpoint/fragments.h": [("ports are forgotten", " + bpf_ktime_get_coarse_ns() / HOPPER_SECOND", "")],
    "bpf/endpoint/send.h": [("the lease's end", "count < config->lease_end - config->lease_start", ON)],
    "bpf/endpoint/secrets.h": [("what cannot be read", "has_secrets(config, &work->packet.flow)", OFF)],
    "bpf/endpoint.bpf.c": [
        ("by any other interface", "!config->encrypted_flows || skb->", "1 || skb->"),
    ],
    "bpf/endpoint/leave.h": [
        ("no stage spares a secret", "(stage != HOPPER_ENFORCE && is_secret(work, config))", OFF),
        ("no legacy rule for a secret", "!(work->is_readable && is_secret(work, config))", ON),
        ("a false claim", "return is_secret(work, config) ?", "return 0 ?"),
        ("encrypted Ethernet mode first", "if (is_secret_frame(work, config))", "if (0)"),
    ],
}

ENDPOINT_KEEPS_SECRETS = {
    "common/secret.h": [("a redirect quotes nothing", ": icmp[0] == HOPPER_ICMPV6_REDIRECT);", ": 0);")],
    "bpf/endpoint/arrive.h": [
        ("bad_seal is never spared", "verdict == HOPPER_BAD_SEAL ?", "0 ?"),
        ("nor is what is encrypted", "&& hopper_is_always_dropped(flow, verdict))", "&& 0)"),
        ("pieces are marked", "\t\tmark_piece(work);", "\t\t(void)0;"),
        ("untagged fragments are marked", "if (verdict == HOPPER_UNTAGGED && work->stage != HOPPER_ENFORCE", "if (0"),
        ("and those in frames", "!keep_content_apart(skb, work, decrypted)", OFF),
    ],
    "bpf/endpoint.bpf.c": [
        (
            "so are those by another interface",
            "if ((owner || hopper_is_to_group(",
            "if (0 && (owner || hopper_is_to_group(",
        ),
    ],
    "bpf/endpoint/leave.h": [
        ("errors are cut", "if (endpoint->has_decrypted &&", "if (0 &&"),
        ("it is not routed out", "return origin == DECRYPTED ?", "return 0 ?"),
    ],
}

MODULE_SECRETS = {
    **_ALWAYS_ENCRYPTED,
    "kernel/datapath.h": [
        ("malformed secrets are never spared", "return local && hopper_is_encrypted(&packet->flow) ?", "return 0 ?"),
    ],
    "kernel/send.c": [("what cannot be read", "hopper_keyring_has_secrets(context->keyring, &out->packet.flow)", OFF)],
    "kernel/ethernet.c": [
        ("a frame that cannot be read", "hopper_keyring_has_secrets(context->keyring, &out.packet.flow)", OFF)
    ],
    "kernel/untagged.c": [("no stage spares a secret", "if (out->is_secret)", "if (0)")],
    "kernel/filter.c": [
        ("no legacy rule for a secret", "HOPPER_TOO_BIG && !hopper_is_encrypted(&out.packet.flow)", "HOPPER_TOO_BIG"),
        ("errors are cut", "if (READ_ONCE(context.node->has_decrypted) &&", "if (0 &&"),
        ("it is not routed out", "if (is_to_us(context, skb) ||", "if ("),
    ],
    "kernel/receive.c": [
        ("what is never spared", "!hopper_is_always_dropped(&packet->flow, verdict)", ON),
        ("decrypted pieces join only each other", "? DEFRAG_SECRET_USER :", "? DEFRAG_USER :"),
        ("a sender's own copy", "verdict = decrypt_own(", "verdict = 1 ? verdict : decrypt_own("),
    ],
}

NONCES = {
    "userspace/node/datapath/host/host.c": [
        ("a start is at random", "chance.skipped % (LEASE_LEN / 2)", OFF),
        (
            "a new instance is at random",
            "lease->start, chance->first % (NEW_INSTANCES_END - LEASE_LEN)",
            "lease->start, 0",
        ),
        ("a lease is stored by its end", "record + 2, lease->end)", "record + 2, lease->start)"),
    ],
}

ENDPOINT_COUNTS = {
    "userspace/node/datapath/host/endpoint_counts.c": [
        ("counters are pruned", "!is_held(&flow, config)", "is_held(&flow, config) && 0"),
        ("the highest counter stays", "memcmp(&flow, &highest, sizeof(flow))", ON),
    ],
    "userspace/node/datapath/host/endpoint_entries.c": [("a flow put back goes on", "first && i <", "0 && i <")],
}

MODULE_COUNTS = {
    "kernel/node.c": [
        ("counters are pruned", "if (is_held)", "if (is_held || 1)"),
        ("a flow put back goes on", "node->lease.start, atomic64_read(&sequence->next));", "node->lease.start, 0);"),
    ],
}

ENDPOINT_ROUTING = {
    "bpf/endpoint/send.h": [
        ("no copy of a secret", " || hopper_is_encrypted(&work->packet.flow))", ")"),
        ("no copy of other legacy traffic", "!hopper_is_routing(rule)", OFF),
    ],
}

MODULE_ROUTING = {
    "kernel/send.c": [("no copy of a secret", "!out->is_secret && hopper_has_routing", "hopper_has_routing")]
}

BROWNFIELD = {
    "bpf/endpoint/isolate.h": [
        ("a neighbour's reply", "hopper_needs_request(packet) && !was_requested(packet)", OFF),
        ("a reply lends no request", " && !(flow->flags & HOPPER_REPLY)", ""),
        ("the receiver's stage", "receiver && receiver->stage < stage", OFF),
        ("the receiver's port", "is_own && may_be_on(owner, port)", "is_own"),
        ("NAT's address is on this port", "receiver_free && may_be_on(owner, port)", "receiver_free"),
        ("a member's port", "has_member(work, config, port) || has_member(work, config, NULL)", ON),
        (
            "the delegate's own flows",
            "} else if (is_permitted(work, config)) {",
            "} else if (is_permitted(work, config) + 1) {",
        ),
    ],
    "bpf/endpoint/judge.h": [("an unmanaged host's reply", " && !was_requested(&work->packet)", " && 0")],
    "bpf/endpoint/send.h": [("NAT lends no flow", "work->from == NO_OWN_FLOW", OFF)],
    "bpf/endpoint/arrive.h": [("an address that has left", "config->serves_networks && !work->is_ours", OFF)],
    "common/crowd.h": [("a crowd's own state gives way", "share << 24 | ", "")],
}

POLICY = {
    "userspace/admin/hopper/policy/services.py": [("no key for a wrapper", "number in FORBIDDEN_PROTOCOLS", OFF)],
    "userspace/admin/hopper/policy/rules.py": [
        ("a tunnel needs saying", "next(filter(is_tunnel, services), None)", OFF)
    ],
}

CONTROLLER = {
    "userspace/admin/hopper/control/associations.py": [
        ("rate_limited", "whole_at > now + _BURST_SECONDS", OFF),
        ("a duplicate is free", "if one and one.expects(sealed))", "if one)"),
    ],
    "userspace/admin/hopper/control/wire.py": [("bad_tag", "if hmac.compare_digest(", "if 1 or hmac.compare_digest(")],
}

_HOSTS = " ".join(
    f"tests/host/test_host_{name}.py" for name in ("receive", "groups", "send", "ethernet", "control", "stages")
)
_BPF = "node build/tests/no-chance.so"
_MODULE = f"{_BPF} build/kernels/6.12/module/hopper.ko"
_QUICK = "not every_length and not vectors and not damaged_frames"
_JOINING = "userspace/admin/hopper/control/joining"
JOINING = {
    "common/join/noise.c": [("the controller proves its key", "if (is_authentic)", "if ((is_authentic = 1))")],
    "common/join/joiner.c": [
        ("an enrolment fits", "whole > joiner->room ||", ""),
        (
            "work against a flood",
            "joiner->bar = hopper_get_be(64, body + sizeof(joiner->seed))",
            "joiner->bar = HOPPER_JOIN_NO_WORK",
        ),
    ],
    "common/join/greeter.c": [
        ("only the policy's interfaces", "found->is_open ? found : NULL", "found"),
        ("the most work first", "request->rank < best->rank", OFF),
        ("silence stops a greeter", "greeter->unanswered >= HOPPER_GREETER_UNANSWERED", OFF),
        ("a greeter's rate", "now >= greeter->next_turn && ", ""),
    ],
    f"{_JOINING}/credentials.py": [
        ("the certificate's key has signed", "_verify(key, signature, vouched)", "pass"),
        ("the authority's list", "in authority.revoked", "in ()"),
        ("the authority", "                return False", "                return True"),
    ],
    f"{_JOINING}/judge.py": [
        ("a key that is shut out", "joiners.is_shut_out(domain, key)", OFF),
        ("one key has a node's place", "joiners.holder_of(domain, found.node) not in", "None not in"),
        ("a revoked node", "found.node in domain.revoked_nodes", OFF),
    ],
    f"{_JOINING}/reception.py": [
        ("only a greeter", " or greeter.node not in joining.greeters", ""),
        ("a restored state waits", "domain.recovery or domain.unverified", OFF),
        ("a trial waits", "if domain.trial:", "if 0:"),
        ("a node that is heard stays", "replaces and self._is_heard(node, self._started)", OFF),
    ],
    "userspace/admin/hopper/state/recovery.py": [
        ("shut keys after a restore", " + note.shut_keys_in(known.endings)", "")
    ],
}
JOIN_FRAMES = {
    "bpf/hopper.bpf.c": [
        ("no bridge forwards joining", "verdict == HOPPER_LEGACY && hopper_is_join(", "0 && hopper_is_join(")
    ],
    "bpf/endpoint/judge.h": [("no device joins", "rule == HOPPER_RULE_JOIN && !may_join", "may_join > 1")],
    "bpf/endpoint/arrive.h": [
        ("joining reaches no device", "verdict == HOPPER_LEGACY && hopper_is_join(", "0 && hopper_is_join(")
    ],
}
RELAY = {
    "bpf/relay.bpf.c": [
        ("a frame comes from an end's place", "return !difference;", "return true;"),
        ("only MACsec and key frames", "type == ETH_P_MACSEC || type == RELAY_ETHERTYPE", ON),
        ("merged frames are of one link", "link_of(&start) != link", OFF),
    ],
    "userspace/node/links/registry.c": [
        ("a dial's MAC", "relay_frame_is_authentic(frame, RELAY_DIAL, key)", ON),
        ("a dial's cookie", "!crypto_verify_16(cookie, frame->cookie)", ON),
        ("a cookie is for one place", "place, sizeof(*place));", "place, 0);"),
        ("a cookie works once", "randombytes_buf(challenge, sizeof(*registry->challenges));", ""),
        ("no earlier generation", "generation < floor", OFF),
    ],
    "userspace/node/links/dialler.c": [
        ("an answer's MAC", "!relay_frame_is_authentic(answer, RELAY_ANSWER, dialler->key)", OFF),
        ("an answer's nonce", "memcmp(answer->nonce, dial->nonce, sizeof(dial->nonce))", OFF),
        ("a raced answer waits", "now < dialler->asked_at + HOLD", OFF),
    ],
}

SUITES = {
    "joining": Suite(
        "build/tests/core.so",
        "tests/protocol/test_noise.py tests/admin/joining/test_admission.py -k 'not postgresql'",
        JOINING,
    ),
    "sleepers": Suite(
        "build/tests/core.so",
        "tests/admin/test_admin_sleep.py",
        {
            "userspace/admin/hopper/control/fleet.py": [
                ("the policy bounds a sleep", "min(allowed, waking.sleeps)", "waking.sleeps")
            ],
            "userspace/admin/hopper/control/vigil.py": [
                ("the old control keys end", "now < start + peer.sleeps", "now")
            ],
        },
    ),
    "frames of joining": Suite(_BPF, "tests/plant/joining/test_join_frames.py -m 'not guest'", JOIN_FRAMES),
    "relay": Suite("node build/fuzz/relay", "tests/node/test_relay.py tests/fuzz/test_fuzz.py -k relay", RELAY),
    "common": Suite(
        "build/tests/core.so", "tests/protocol/test_core.py -k 'not every_length and not damaged_frames'", COMMON
    ),
    "router": Suite("node", f"tests/router/test_router.py -k 'native and {_QUICK}'", ROUTER),
    "sealed router": Suite(
        "node",
        "tests/router/test_router_sealed.py tests/router/test_router_copies.py -k 'not 6.1 and not every_length'",
        SEALED_ROUTER,
    ),
    "sealed endpoint": Suite(_BPF, "tests/host/test_host_sealed.py -k 'bpf and (reason or network)'", SEALED_ENDPOINT),
    "endpoint sends secrets": Suite(_BPF, "tests/host/test_secrets_sent.py -k bpf", ENDPOINT_SENDS_SECRETS),
    "endpoint keeps secrets": Suite(_BPF, "tests/host/test_secrets_received.py -k bpf", ENDPOINT_KEEPS_SECRETS),
    "module's secrets": Suite(
        _MODULE, "tests/host/test_secrets_sent.py tests/host/test_secrets_received.py -k 6.12", MODULE_SECRETS
    ),
    "nonces": Suite(_BPF, "tests/host/test_nonces.py -k bpf", NONCES),
    "endpoint's counters": Suite(_BPF, "tests/host/test_many_policies.py -k bpf-delegate", ENDPOINT_COUNTS),
    "module's counters": Suite(_MODULE, "tests/host/test_many_policies.py -k 6.12", MODULE_COUNTS),
    "endpoint's routing": Suite(_BPF, "tests/plant/test_routing.py -k bpf", ENDPOINT_ROUTING),
    "module's routing": Suite(_MODULE, "tests/plant/test_routing.py -k 6.12", MODULE_ROUTING),
    "endpoint": Suite(_BPF, f"{_HOSTS} -k 'bpf and {_QUICK}'", ENDPOINT),
    "module": Suite(_MODULE, f"{_HOSTS} -k '6.12 and {_QUICK}'", MODULE),
    "module's state": Suite(
        _MODULE,
        f"{_HOSTS} tests/host/test_host_edges.py -k '6.12 and (reverse or raw_socket or end_of_its or narrow)'",
        MODULE_STATE,
    ),
    "brownfield": Suite("node", "tests/plant/brownfield -m 'not guest'", BROWNFIELD),
    "policy": Suite("node", "tests/admin/policies/test_admin_policy.py -k errors", POLICY),
    "controller": Suite(
        "node",
        "tests/admin/test_admin_associations.py tests/plant/test_controller.py -k 'associations or allowance'",
        CONTROLLER,
    ),
}
