"""IP and MAC addresses, as people write them."""

import ipaddress
import re

from hopper.policy import values
from hopper.policy.document import Node, Scalar
from hopper.policy.problems import Problem, quote

_MAC = re.compile(r"[0-9a-f]{2}([:-]?)[0-9a-f]{2}(\1[0-9a-f]{2}){4}|[0-9a-f]{4}(\.[0-9a-f]{4}){2}")


def ip_address(node: Node) -> bytes:
    text = values.text(node, "an address")
    address = _parse_ip(node, text)
    if address.is_multicast or address.is_unspecified or address.is_loopback or address.packed == b"\xff" * 4:
        raise Problem(node.line, f"{quote(text)} cannot be a host's address on a network; use its unicast address")
    return address.packed


def any_address(text: str) -> bytes:
    """An IP or MAC address of any kind."""
    return _parse_mac(text) if is_mac(text) else _parse_ip(Scalar(0, text), text).packed


def group_address(node: Node) -> bytes:
    text = values.text(node, "address")
    if is_mac(text):
        if (mac := _parse_mac(text))[0] & 1:
            return mac
    elif (address := _parse_ip(node, text)).is_multicast:
        return address.packed
    advice = "use one like 239.192.1.1, ff15::1 or 01:0c:cd:01:00:01, or write 'broadcast' in place of 'address'"
    raise Problem(node.line, f"{quote(text)} is no multicast address; {advice}")


def broadcast_address(node: Node) -> bytes:
    text = values.text(node, "broadcast")
    address = None if is_mac(text) else _parse_ip(node, text)
    # The smallest network with a broadcast address has two host bits.
    if not address or address.version != 4 or address.is_multicast or address.packed[3] & 3 != 3:
        advice = "use one like 10.0.1.255, or write 'address' in place of 'broadcast'"
        raise Problem(node.line, f"{quote(text)} is no IPv4 broadcast address; {advice}")
    return address.packed


def _parse_ip(node: Node, text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        address = ipaddress.ip_address(values.fold(text))
    except ValueError:
        raise Problem(node.line, f"invalid address {quote(text)}; {_address_advice(text)}") from None
    if isinstance(address, ipaddress.IPv6Address) and (address.scope_id or address.ipv4_mapped):
        plain = address.ipv4_mapped or text.partition("%")[0]
        raise Problem(node.line, f"invalid address {quote(text)}; write it as {plain}")
    return address


def _address_advice(text: str) -> str:
    if is_mac(text):
        return "a MAC address goes under 'mac'"
    if "," in text or " " in text:
        return "list several addresses in brackets, with commas between them"
    if "/" in text:
        return f"give the host's own address with no prefix length, like {quote(text.partition('/')[0])}"
    if re.search(r"(^|\.)0[0-9]+(\.|$)", text):
        return "leave out leading zeros, which some systems read as octal"
    return "write it like 10.0.1.10 or fd00:1::10"


def is_mac(text: str) -> bool:
    return bool(_MAC.fullmatch(text.lower()))


def _parse_mac(text: str) -> bytes:
    return bytes.fromhex(re.sub("[:.-]", "", text))


def mac_address(node: Node) -> bytes:
    text = values.text(node, "mac")
    if not is_mac(text):
        raise Problem(node.line, f"invalid MAC address {quote(text)}; write it like 02:00:00:00:02:21")
    address = _parse_mac(text)
    if address[0] & 1:
        raise Problem(node.line, f"{quote(text)} is a group MAC address; use the host's own")
    if not any(address):
        raise Problem(node.line, f"{quote(text)} is nobody's MAC address; use the host's own, or leave it out")
    return address


def ip_interface(node: Node) -> tuple[bytes, int]:
    """An address, and the length of its network's prefix."""
    text = values.text(node, "an address")
    host, _, length = text.partition("/")
    address = ip_address(Scalar(node.line, host))
    if not re.fullmatch("[0-9]{1,3}", length) or not 0 < int(length) <= 8 * len(address):
        raise Problem(node.line, f"invalid address {quote(text)}; give it with its prefix length, like 10.0.1.1/24")
    return address, int(length)
