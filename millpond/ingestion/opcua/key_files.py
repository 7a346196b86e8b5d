"""Certificates, keys and revocation lists from files. A name such as *.crt may hold PEM or DER."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_der_private_key, load_pem_private_key

from millpond.core.errors import SetupError


def _read[T](file: Path, pem: Callable[[bytes], T], der: Callable[[bytes], T], kind: str) -> T:
    try:
        content = file.read_bytes()
        return pem(content) if b"-----BEGIN" in content else der(content)
    except OSError as error:
        raise SetupError(f"can't read {file}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise SetupError(f"{file} is no {kind} in PEM or DER. Replace or remove it") from None


def read_certificates(file: Path) -> list[x509.Certificate]:
    def der(content: bytes) -> list[x509.Certificate]:
        return [x509.load_der_x509_certificate(content)]

    return _read(file, x509.load_pem_x509_certificates, der, "certificate")


def read_revocations(file: Path) -> x509.CertificateRevocationList:
    return _read(file, x509.load_pem_x509_crl, x509.load_der_x509_crl, "revocation list")


def read_pair(certificate: Path, private_key: Path) -> tuple[x509.Certificate, PrivateKeyTypes]:
    pem, der = (
        partial(load, password=None) for load in (load_pem_private_key, load_der_private_key)
    )
    own, key = read_certificates(certificate)[0], _read(private_key, pem, der, "unencrypted key")
    if key.public_key() != own.public_key():
        raise SetupError(f"{private_key} is not the key of {certificate}")
    return own, key
