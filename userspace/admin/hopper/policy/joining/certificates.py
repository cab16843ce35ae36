"""Certificates, their lists of revocations and their subjects, as people paste them. Each mistake is a ValueError."""

import base64
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding

from hopper.policy.model import Authority

# All that the library raises for bytes that are no proper certificate, also when a field is first read.
FAULTS = (
    *(ValueError, TypeError, LookupError, UnsupportedAlgorithm),
    *(x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)

_Loaded = TypeVar("_Loaded")
_NAMES = {
    "2.5.4.3": "CN",
    "2.5.4.4": "SN",
    "2.5.4.5": "serialNumber",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "street",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "2.5.4.12": "title",
    "2.5.4.13": "description",
    "2.5.4.15": "businessCategory",
    "2.5.4.17": "postalCode",
    "2.5.4.41": "name",
    "2.5.4.42": "GN",
    "2.5.4.43": "initials",
    "2.5.4.46": "dnQualifier",
    "2.5.4.65": "pseudonym",
    "2.5.4.97": "organizationIdentifier",
    "0.9.2342.19200300.100.1.1": "UID",
    "0.9.2342.19200300.100.1.25": "DC",
    "1.2.840.113549.1.9.1": "emailAddress",
    "1.2.840.113549.1.9.2": "unstructuredName",
}
# Windows has the last two.
_TYPES = {name.lower(): name for name in _NAMES.values()} | _NAMES | {"s": "ST", "e": "emailAddress"}
_ATTRIBUTE = r'\s*([\w.]+)\s*=\s*("(?:\\.|[^"\\])*"\s*|(?:\\.|[^\\{0}])*)(?:[{0}]|$)'


def mark_of(issuer: x509.Name, serial: int) -> bytes:
    return sha256(f"{serial} {subject_text(issuer)}".encode()).digest()[:16]


def subject_text(name: x509.Name) -> str:
    """The one form in which subjects are compared and shown. It is safe for a terminal."""
    values = ((one.oid.dotted_string, one.value.hex() if isinstance(one.value, bytes) else one.value) for one in name)
    return _text((_NAMES.get(number, number), value) for number, value in values)


def read_subject(text: str) -> str:
    """As RFC 4514 or any release of openssl writes it, in any order."""
    text = re.sub(r"^subject\s*[=:]\s*", "", text.strip(), flags=re.IGNORECASE)
    pattern = re.compile(_ATTRIBUTE.format("/" if text.startswith("/") else ",+"), re.DOTALL)
    found, at = list[tuple[str, str]](), int(text.startswith("/"))
    while at < len(text) or not found:
        if not (match := pattern.match(text, at)):
            raise ValueError("write it as 'hopper status' does, like \"CN=plc-7, O=Acme\", and put a \\ before a comma")
        kind, value, at = match[1], match[2].strip(), match.end()
        if kind.lower() not in _TYPES and not re.fullmatch(r"\d+(\.\d+)+", kind):
            raise ValueError(f"it has the unknown part {kind!r}; give that part's number, as 'hopper status' does")
        value = value[1:-1] if re.fullmatch('".*"', value, re.DOTALL) else value
        data = re.sub(rb"\\x?([0-9A-Fa-f]{2})|\\(.)", _unescaped, value.encode(), flags=re.DOTALL)
        found.append((_TYPES.get(kind.lower(), kind), data.decode()))
    return _text(found)


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes.fromhex(match[1].decode()) if match[1] else match[2]


def _text(attributes: Iterable[tuple[str, str]]) -> str:
    def escaped(letter: str) -> str:
        if letter.isprintable():
            return "\\" * (letter in ',+"\\') + letter
        return "".join(f"\\{byte:02X}" for byte in letter.encode())

    parts = (f"{kind}={''.join(map(escaped, unicodedata.normalize('NFC', text.strip())))}" for kind, text in attributes)
    return ", ".join(sorted(parts))


def read_authority(certificate: str, crl: str = "") -> Authority:
    """A list may also stand with the certificates."""
    if "PRIVATE KEY" in certificate + crl:
        raise ValueError("it has a private key, which a policy must not; remove that")
    anchors = _blocks(certificate, "CERTIFICATE", x509.load_der_x509_certificate)
    lists = _blocks(certificate + crl, "X509 CRL", x509.load_der_x509_crl)
    if not anchors or (crl and not lists):
        raise ValueError(
            f"paste the whole text in PEM, from '-----BEGIN {'X509 CRL' if anchors else 'CERTIFICATE'}' on"
        )
    try:
        ends = [subject_text(one.subject) for one in anchors if not _is_authority(one)]
        foreign = [subject_text(one.issuer) for one in lists if not any(_has_signed(by, one) for by in anchors)]
        revoked = {mark_of(one.issuer, entry.serial_number) for one in lists for entry in one}
    except FAULTS as error:
        raise ValueError(f"a certificate or list cannot be read: {error}") from None
    if ends:
        raise ValueError(f"the certificate of {ends[0]!r} is no authority's; paste that of its issuer")
    if foreign:
        raise ValueError(f"no certificate here has signed the list of {foreign[0]!r}; add that of its issuer")
    return Authority(sorted({one.public_bytes(Encoding.DER) for one in anchors}), sorted(revoked))


def _blocks(text: str, label: str, load: Callable[[bytes], _Loaded]) -> list[_Loaded]:
    """YAML may have folded or indented the lines."""
    label = label.replace(" ", r"\s+")
    bodies = re.findall(rf"-----BEGIN\s+{label}-----([^-]*)-----END\s+{label}-----", text)
    with suppress(*FAULTS):
        if len(bodies) == len(re.findall(rf"BEGIN\s+{label}", text)):
            return [load(base64.b64decode(body)) for body in bodies]
    raise ValueError("its text in PEM is damaged or cut short; paste it again")


def _is_authority(certificate: x509.Certificate) -> bool:
    """A root of version 1 has no extensions."""
    limits = [one.value for one in certificate.extensions if isinstance(one.value, x509.BasicConstraints)]
    return limits[0].ca if limits else certificate.subject == certificate.issuer


def _has_signed(issuer: x509.Certificate, revocations: x509.CertificateRevocationList) -> bool:
    key: Any = issuer.public_key()
    return issuer.subject == revocations.issuer and revocations.is_signature_valid(key)
