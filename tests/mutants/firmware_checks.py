"""The rows of checks.py for the firmware, whose tests run on the Cortex-M3 harness."""

from checks import OFF, ON, Suite

FIRMWARE = {
    "common/fields.h": [("keys for some MAC", "if (!has_keys)", "if (!has_keys && 0)")],
    "common/packet.h": [("an Ethernet-mode port is an EtherType", "type >= HOPPER_TYPE_MIN ?", "type ?")],
    "common/control.h": [
        ("control is UDP", "flow->protocol != HOPPER_PROTO_UDP", OFF),
        ("control is whole", " || packet->in_pieces", ""),
        (
            "control has the controller's port",
            "hopper_get_le(16, flow->port) != hopper_get_le(16, controller->port)",
            OFF,
        ),
        ("control has its address", "hopper_get_le(64, address) != hopper_get_le(64, controller->address)", OFF),
        ("all of it", "hopper_get_le(64, address + 8) != hopper_get_le(64, controller->address + 8)", OFF),
    ],
    "common/legacy.h": [("the policy has the rule", " || !legacy->rates[kind]", "")],
    "common/roles.h": [
        ("a reply is no request", " && !(packet->flow.flags & HOPPER_REPLY)", ""),
        ("a reply needs a request", "packet->flow.flags & HOPPER_REPLY && hopper_shows_ports(packet)", "!packet"),
    ],
    "zephyr-app/core/base/keyring.c": [
        ("unknown_epoch", "keyring->epochs[i].id == id", "id"),
        ("a bundle that it cannot read", "!hopper_can_read(&hopper_firmware_abilities, bundle)", OFF),
    ],
    "zephyr-app/core/loader.c": [
        ("a damaged bundle has an owner", "|| recall_owner(&old.summary)", "|| (recall_owner(&old.summary) && 0)"),
        ("so has an enrolment without one", "found |= HOPPER_HAS(FOLLOW) &&", "found |= 0 &&"),
    ],
    "zephyr-app/core/receive.c": [
        ("untagged", "in_transit && !link.to_group);", "in_transit && !link.to_group) ? HOPPER_LEGACY : 0;"),
        ("joining stays off the stack", "hopper_is_join(&hopper_node.head, &link)", OFF),
        ("the policy lets it join", "keyring->legacy.rates[HOPPER_RULE_JOIN]", ON),
        ("broadcast", "&& packet.claims_broadcast &&", "&& 0 &&"),
        ("a frame's type", "!in_transit && hopper_lacks_type(packet)", OFF),
        ("the control flow alone", "hopper_check_control(&keyring->controllers, packet) != HOPPER_PASSED", OFF),
    ],
    "zephyr-app/core/macs.c": [
        ("bad_tag", "verify(epoch, share, packet, fresh.keys) :", "HOPPER_PASSED :"),
        ("bad_tag with cached keys", "return verify(epoch, share, packet, one->keys);", "return HOPPER_PASSED;"),
        ("bad_tag in transit", "HOPPER_PASSED :\n\t\t       HOPPER_BAD_TAG;", "HOPPER_PASSED : HOPPER_PASSED;"),
        ("revoked", "verdict = HOPPER_REVOKED;", "verdict = HOPPER_PASSED;"),
    ],
    "zephyr-app/core/windows.c": [
        ("replay", "return fresh ?", "return 1 ?"),
        ("no_room", "return HOPPER_NO_ROOM;", "return HOPPER_PASSED;"),
        ("storing a head", "&& stores_heads && fresh", "&& 0 && fresh"),
        ("restoring heads", "hopper_heads_read(read, place);", ""),
    ],
    "zephyr-app/core/base/heads.c": [("a reserve for quiet flows", "is_busy ? RESERVE : 0", "is_busy ? 0 : 0")],
    "zephyr-app/core/base/requests.c": [
        ("a reply's local port", "one->key.local_port == key->local_port", ON),
        ("a reply's remote port", "one->key.remote_port == key->remote_port", ON),
        ("a reply's remote address", "!memcmp(one->key.remote, key->remote, 16)", ON),
        ("a reply's protocol", "one->key.protocol == key->protocol", ON),
    ],
    "zephyr-app/core/send.c": [
        ("no_flow", "if (!chosen && !unmanaged && !is_legacy(", "if (0 && !is_legacy("),
        ("too_big", "added + 2 + left > HOPPER_LINK_MTU", "added + left > HOPPER_LINK_MTU"),
    ],
}

SEALED = {
    "zephyr-app/core/node.h": [("a group's seal", "&& hopper_is_sealed(epoch->params.suite) &&", "&& 0 && epoch &&")],
    "zephyr-app/core/macs.c": [
        (
            "a receiver checks the seal",
            "share->keys) {\n\t\treturn hopper_message_check",
            "0) {\n\t\treturn hopper_message_check",
        ),
        ("keys go by cut addresses", "*flow = &packet->keyed;", "*flow = &packet->flow;"),
    ],
    "zephyr-app/core/receive.c": [
        ("the tag's fields", "\t\treturn HOPPER_MALFORMED;\n", ""),
        ("a network's free bits", "&network, sizeof(network));", "&network, 1);"),
        ("what is never spared", "hopper_is_always_dropped(flow, verdict)", OFF),
        ("a decrypted packet is remembered", "has_decrypted |= decrypted;", "has_decrypted = false;"),
        (
            "a spared packet may hold a fragment",
            "verified && !hopper_is_partial(packet) && !hopper_is_ethernet(packet->flow.family)",
            "(verified || packet) && !hopper_is_partial(packet)",
        ),
        ("verified pieces are marked", " && !hopper_is_partial(packet) &&", " &&"),
    ],
    "zephyr-app/core/windows.c": [
        ("a network has one window", "*flow = &packet->keyed;", "*flow = &packet->flow;"),
        ("a window has the sender's free bits", " && one->free_bits == flow->sender_free", ""),
        ("and the receiver's", "u32 sum = free_bits;", "u32 sum = free_bits & 0;"),
    ],
    "zephyr-app/core/base/alarms.c": [
        ("bad_seal is an alarm", " || verdict == HOPPER_BAD_SEAL", ""),
        ("each bad_seal is told of", "{ HOPPER_BAD_TAG, HOPPER_BAD_SEAL }", "{ HOPPER_BAD_TAG, HOPPER_PASSED }"),
    ],
    "zephyr-app/core/datagrams.c": [
        ("a fragment has its own datagram's ports", "hopper_same(&one->ends, &packet->flow, sizeof(one->ends))", ON),
        ("no tail waits for a fragment that has left", " || !current->in_order", ""),
        ("a tail goes only before its own bytes", "current->tail_offset + len != offset", "!offset"),
    ],
    "zephyr-app/core/choice.c": [
        ("encrypted flows come first", "if (!choice->secret) {", "if (1) {"),
        ("in both epochs", "choose_in(&epochs[1], kind,", "choose_in(&epochs[1], 0,"),
        ("unknown ports may be secret", "HOPPER_SEALED_SUITES && may_be_secret(", "0 && may_be_secret("),
        ("so may an unknown protocol", "(wrapped ||", "((wrapped && 0) ||"),
        ("and the rest of an error", "hopper_node.has_decrypted &&", "0 &&"),
    ],
    "zephyr-app/core/send.c": [
        ("no stage sends a secret", "choice.secret ? HOPPER_ENFORCE : keyring->stage", "keyring->stage"),
        ("nor its size", "HOPPER_TOO_BIG ? stage :", "HOPPER_TOO_BIG ? keyring->stage :"),
        ("the lease's end", "*choice->sequence >= hopper_node.lease_end", OFF),
        ("an error is cut", "|| !hopper_node.has_decrypted ||", "|| 1 ||"),
        ("unless it is encrypted", "||\n\t    choice->secret)", ")"),
        ("its other fragments stay", "hopper_forget_datagram();", ""),
    ],
    "zephyr-app/core/secrets.c": [
        ("an error behind a fragment header", "error.bytes[6] = packet->flow.protocol;", ""),
        ("IPv4's mark", "ip[4] ^= MARK;", ""),
        ("IPv6's mark", "(ip[at + 4] & ~MARK) | mark;", "ip[at + 4] | mark;"),
        ("a fragment behind other headers", "next = ip[at];", "break;"),
        ("a fragment behind VLAN tags", "&& at < len) {", "&& 0) {"),
        ("a fragment inside another", "return !hopper_is_wrapper(ip[at]);", "return true;"),
    ],
    "zephyr-app/core/base/records.c": [
        ("a new instance starts at random", ">> 1 & -LEASE_SIZE)", ">> 1 & 0)"),
        ("below 2^63", "drawn + 2) >> 1 &", "drawn + 2) &"),
        ("a start skips some of its lease", "+= skipped % (LEASE_SIZE / 2);", "+= 0;"),
        ("less than half", "skipped % (LEASE_SIZE / 2)", "skipped % LEASE_SIZE"),
    ],
    "zephyr-app/core/base/keyring.c": [
        ("a flow goes on from its number", "next_of(old, flow) ?: fresh", "(next_of(old, flow) && 0) + fresh - 1")
    ],
    "zephyr-app/core/loader.c": [
        (
            "a flow that comes back starts above all",
            "\t\t\t      hopper_node.unused_sequence);",
            "candidate->lease.start ?: 1);",
        )
    ],
}


def _suite(tests: str, files: dict[str, list[tuple[str, str, str]]]) -> Suite:
    paths = " ".join(f"tests/cortex_m/test_cortex_m_{name}.py" for name in tests.split())
    return Suite("build/tests/cortex-m.elf", f"{paths} -k 'not damaged_frames and not a_build'", files)


SUITES = {
    "firmware": _suite("receive send loader damage forward vectors untagged joining heads", FIRMWARE),
    "sealed firmware": _suite("secrets nonces sealed", SEALED),
    "small sealed firmware": Suite(
        "build/tests/cortex-m-sealed.elf",
        "tests/cortex_m/test_cortex_m_secrets.py -k a_build_without",
        {
            "zephyr-app/core/send.c": [
                (
                    "no legacy rule sends a secret",
                    "return !choice->secret && hopper_legacy_rule(",
                    "return choice && hopper_legacy_rule(",
                )
            ]
        },
    ),
}
