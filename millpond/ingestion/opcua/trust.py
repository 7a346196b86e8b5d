"""The collector's own certificate, and the servers that it trusts."""

import contextlib
import hashlib
import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies, uacrypto
from asyncua.crypto.truststore import TrustStore
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID

from millpond.core.errors import SetupError
from millpond.ingestion.opcua.key_files import read_certificates, read_pair, read_revocations

# Best first. Basic128Rsa15 and Basic256 rest on SHA-1, and are left out.
_POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
MODES = {
    "encrypt": ua.MessageSecurityMode.SignAndEncrypt,
    "sign": ua.MessageSecurityMode.Sign,
    "none": ua.MessageSecurityMode.None_,
}
# Each renewal means a visit to every server's trust list.
_CERTIFICATE_DAYS = 3650


class UntrustedError(SetupError):
    """The server's certificate is not on the trust list."""

    def __init__(self, message: str, file: Path) -> None:
        super().__init__(message)
        self.file = file


def offered(endpoints: list[ua.EndpointDescription]) -> list[str]:
    """Return the values of `security` that would work with these endpoints, best first."""
    usable = {policy.URI for policy in (*_POLICIES, security_policies.SecurityPolicyNone)}
    modes = {one.SecurityMode for one in endpoints if one.SecurityPolicyUri in usable}
    return [name for name, mode in MODES.items() if mode in modes]


class Certificates:
    """A folder with client.der, client.pem (its key), and trusted/, rejected/ and revoked/."""

    def __init__(self, folder: Path) -> None:
        self.certificate, self._key = folder / "client.der", folder / "client.pem"
        self.trusted, self._rejected = folder / "trusted", folder / "rejected"
        self._revoked = folder / "revoked"

    async def secure(self, client: Client, security: str) -> None:
        """Make a client use the server's best policy, provided that we trust the server."""
        self._create_own()
        endpoints = await client.connect_and_get_server_endpoints()
        usable = [
            (policy, endpoint.ServerCertificate)
            for policy in _POLICIES
            for endpoint in endpoints
            if (endpoint.SecurityPolicyUri, endpoint.SecurityMode) == (policy.URI, MODES[security])
        ]
        if not usable or not (chain := usable[0][1]):
            others = "".join(f', or set security = "{name}"' for name in offered(endpoints)[:1])
            raise SetupError(
                f'the server offers no current policy for security = "{security}". '
                f"Turn one on there{others}"
            )
        server = uacrypto.x509_from_der(chain)
        assert server is not None
        self._check(server, urlsplit(client.server_url.geturl()).hostname or "")
        own, key = read_pair(self.certificate, self._key)
        if not (uris := _names(own).get_values_for_type(x509.UniformResourceIdentifier)):
            raise SetupError(f"{self.certificate} needs a URI among its alternative names")
        client.application_uri = uris[0]
        await client.set_security(
            usable[0][0],
            own.public_bytes(Encoding.DER),
            key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
            server_certificate=server.public_bytes(Encoding.DER),
            mode=MODES[security],
        )

    def _check(self, server: x509.Certificate, host: str) -> None:
        """Trust a certificate that is listed, or that a listed authority issued for this host."""
        for file in _files_in(self._revoked):
            revoked = read_revocations(file)
            entry = revoked.get_revoked_certificate_by_serial_number(server.serial_number)
            if entry is not None and revoked.issuer == server.issuer:
                raise SetupError(f"the server's certificate is revoked by {file}. Renew it there")
        listed = [one for file in _files_in(self.trusted) for one in read_certificates(file)]
        if server in listed:
            return
        if listed and host in (str(name.value).lower() for name in _names(server)):
            # Only asyncua's rules: its own store passes over files such as *.crt and *.crl.
            rules = TrustStore([], []).policy_builder.store(verification.Store(listed))
            with contextlib.suppress(verification.VerificationError):
                rules.build_client_verifier().verify(server, [])
                return
        encoded = server.public_bytes(Encoding.DER)
        # Servers show their certificate's SHA-1 as its thumbprint. Trust rests on all its bytes.
        file = self._rejected / f"{hashlib.sha1(encoded, usedforsecurity=False).hexdigest()}.der"
        file.write_bytes(encoded)
        raise UntrustedError(
            f"the server's certificate is not trusted. If its thumbprint is {file.stem}, "
            f"move {file} to {self.trusted}",
            file,
        )

    def _create_own(self) -> None:
        for folder in (self.trusted, self._rejected, self._revoked):
            folder.mkdir(parents=True, exist_ok=True)
        if self.certificate.exists():
            return
        host = socket.gethostname()
        key = cert_gen.generate_private_key()
        names = [x509.UniformResourceIdentifier(f"urn:{host}:millpond"), x509.DNSName(host)]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        certificate = cert_gen.generate_self_signed_app_certificate(
            key,
            f"Millpond on {host}"[:64],
            {"organizationName": "Millpond"},
            names,
            uses,
            _CERTIFICATE_DAYS,
        )
        _write(self._key, cert_gen.dump_private_key_as_pem(key), 0o600)
        _write(self.certificate, certificate.public_bytes(Encoding.DER), 0o644)


def _files_in(folder: Path) -> list[Path]:
    kinds = (".der", ".pem", ".crt", ".cer", ".crl")
    return [file for file in folder.glob("[!.]*") if file.suffix.lower() in kinds]


def _names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    try:
        return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return x509.SubjectAlternativeName([])


def _write(file: Path, content: bytes, mode: int) -> None:
    partial = file.with_suffix(".partial")
    partial.touch(mode)
    with partial.open("wb") as output:
        output.write(content)
        output.flush()
        os.fsync(output.fileno())
    partial.replace(file)
