"""Checks a maker's certificate, and that its key has signed for the joiner. OpenSSL judges the chain."""

from collections.abc import Iterator
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from OpenSSL import crypto

from hopper.domain import joiners
from hopper.policy.joining.certificates import FAULTS, mark_of, subject_text
from hopper.policy.model import Authority

_MAX_CHAIN = 6
_WEAKEST_RSA, _WEAKEST_CURVE = 2048, 256
# OpenSSL's numbers. With the first, an authority need not be a root.
_PARTIAL_CHAIN = 0x80000
_NOT_YET_VALID, _EXPIRED = 9, 10
_OF_OTHER_ISSUERS = {2, 7, 18, 19, 20, 21}


class CredentialError(Exception):
    """Its text is a whole clause, in ASCII, and has nothing that the joiner wrote."""

    def __init__(self, text: str, may_pass: bool = False) -> None:
        super().__init__(text)
        self.may_pass = may_pass


class Credential:
    """It exists only if the first certificate's key has signed `vouched`."""

    def __init__(self, certificates: bytes, signature: bytes, vouched: bytes) -> None:
        try:
            chain = list(map(x509.load_der_x509_certificate, _split(certificates)))
            self._own, *self._others = map(crypto.X509.from_cryptography, chain)
            self.subject, self.issuer = subject_text(chain[0].subject), subject_text(chain[0].issuer)
            key = chain[0].public_key()
            self.key = joiners.fingerprint(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
            _verify(key, signature, vouched)
        except InvalidSignature:
            raise CredentialError("the key that has signed is not that of the first certificate") from None
        except (*FAULTS, crypto.Error):
            raise CredentialError("the certificate cannot be read") from None

    def is_from(self, authority: Authority, now: float) -> bool:
        """Raises CredentialError if it is, and does not count."""
        store = crypto.X509Store()
        store.set_flags(_PARTIAL_CHAIN)
        store.set_time(datetime.fromtimestamp(now, UTC))
        try:
            for data in authority.certificates:
                store.add_cert(crypto.X509.from_cryptography(x509.load_der_x509_certificate(data)))
            verified = crypto.X509StoreContext(store, self._own, self._others).get_verified_chain()
            _check_chain([one.to_cryptography() for one in verified], authority)
        except crypto.X509StoreContextError as error:
            number, _, text = error.errors
            if number in _OF_OTHER_ISSUERS:
                return False
            fault = {_EXPIRED: "has expired", _NOT_YET_VALID: "is not valid yet"}.get(number, f"is not valid: {text}")
            raise CredentialError(f"the certificate or its issuer's {fault}", number == _NOT_YET_VALID) from None
        except (*FAULTS, crypto.Error):
            raise CredentialError("a certificate of the chain cannot be read") from None
        return True


def _split(data: bytes) -> Iterator[bytes]:
    """Each starts with a tag and its length, of which the first byte gives the size."""
    for _ in range(_MAX_CHAIN):
        start = 2 + (data[1] & 0x7F)
        end = start + int.from_bytes(data[2:start])
        yield data[:end]
        if not (data := data[end:]):
            return
    raise CredentialError(f"the chain has more than {_MAX_CHAIN} certificates")


def _verify(key: object, signature: bytes, text: bytes) -> None:
    _check_strength(key)
    if isinstance(key, ec.EllipticCurvePublicKey):
        # PSA gives the two numbers bare, and OpenSSL in DER.
        if len(signature) == 2 * (size := (key.key_size + 7) // 8):
            signature = encode_dss_signature(int.from_bytes(signature[:size]), int.from_bytes(signature[size:]))
        key.verify(signature, text, ec.ECDSA(hashes.SHA256()))
    elif isinstance(key, rsa.RSAPublicKey):
        key.verify(signature, text, padding.PKCS1v15(), hashes.SHA256())
    elif isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(signature, text)
    else:
        raise CredentialError("the certificate's key is not for ECDSA, RSA or Ed25519")


def _check_strength(key: object) -> None:
    weakest = _WEAKEST_RSA if isinstance(key, rsa.RSAPublicKey) else _WEAKEST_CURVE
    if isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey) and key.key_size < weakest:
        raise CredentialError(f"a certificate's key has {key.key_size} bits, and needs {weakest}")


def _check_chain(chain: list[x509.Certificate], authority: Authority) -> None:
    """The last is the policy's own, so its signature counts for nothing."""
    if any(mark_of(one.issuer, one.serial_number) in authority.revoked for one in chain):
        raise CredentialError("the certificate or its issuer's is revoked")
    if any(isinstance(one.signature_hash_algorithm, hashes.MD5 | hashes.SHA1) for one in chain[:-1]):
        raise CredentialError("a certificate is signed with MD5 or SHA-1")
    for one in chain:
        _check_strength(one.public_key())
