"""The rows of checks.py for the firmware, whose tests run on the Cortex-M3 harness."""

from checks import OFF, ON, Suite

FIRMWARE = {
    "common/packet.h": [
        ("keys for some MAC", "if (!has_keys)", "if (!has_keys && 0)"),
        ("an Ethernet-mode port is an EtherType", "type >= HOPPER_TYPE_MIN ?", "type ?"),
    ],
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
    "zephyr-app/core/keyring.c": [("unknown_epoch", "keyring->epochs[i].id == id", "id")],
    "zephyr-app/core/receive.c": [
        ("untagged", "verdict = admit(&link, port);", "verdict = admit(&link, port) ? HOPPER_LEGACY : 0;"),
        ("broadcast", "&& packet.claims_broadcast &&", "&& 0 &&"),
        ("a frame's type", "!in_transit && hopper_lacks_type(packet)", OFF),
        ("the control flow alone", "hopper_check_control(&keyring->controllers, packet) != HOPPER_PASSED", OFF),
    ],
    "zephyr-app/core/macs.c": [
        ("bad_tag", "if (!matches(epoch, share, packet, &fresh.keys))", "if (0)"),
        ("bad_tag with cached keys", "matches(epoch, share, packet, &one->keys) ?", "1 ?"),
        ("revoked", "else if (!in_transit &&", "else if (0 &&"),
    ],
    "zephyr-app/core/windows.c": [
        ("replay", "packet->sequence)) {", "packet->sequence) || 1) {"),
        ("no_room", "return HOPPER_NO_ROOM;", "return HOPPER_PASSED;"),
    ],
    "zephyr-app/core/requests.c": [
        ("a reply's local port", "tuple->local_port == reply->destination_port", ON),
        ("a reply's remote port", "tuple->remote_port == reply->source_port", ON),
        ("a reply's remote address", "!memcmp(tuple->remote, flow->sender, 16)", ON),
        ("a reply's protocol", "tuple->protocol == flow->protocol", ON),
    ],
    "zephyr-app/core/send.c": [
        ("no_flow", "if (!chosen && !hopper_legacy_rule", "if (0 && !hopper_legacy_rule"),
        ("too_big", "added + 2 + left > HOPPER_LINK_MTU", OFF),
    ],
}

SUITES = {
    "firmware": Suite(
        "build/tests/cortex-m.elf",
        " ".join(
            f"tests/test_cortex_m_{name}.py" for name in ("receive", "send", "loader", "forward", "vectors", "untagged")
        )
        + " -k 'not damaged_frames'",
        FIRMWARE,
    ),
}
