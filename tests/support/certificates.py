"""A certificate authority for tests of TLS and of OPC UA's trust list."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Authority:
    """Its own certificate is the PEM file `.file`."""

    def __init__(self, folder, name="authority"):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._name = folder, _name(name)
        self._key = rsa.generate_private_key(65537, 2048)
        self.file, _ = self._write(name, self._key, [], is_authority=True)

    def issue(self, name, address="127.0.0.1", uri="urn:plant:server"):
        """Return the PEM files of a new certificate and its key."""
        names = [x509.IPAddress(ipaddress.ip_address(address)), x509.UniformResourceIdentifier(uri)]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions = [x509.SubjectAlternativeName(names), x509.ExtendedKeyUsage(uses)]
        return self._write(name, rsa.generate_private_key(65537, 2048), extensions)

    def revoke(self, certificate):
        """Return a revocation list in DER that names this PEM file."""
        now = datetime.now(UTC)
        serial = x509.load_pem_x509_certificate(certificate.read_bytes()).serial_number
        entry = x509.RevokedCertificateBuilder(serial, now).build()
        builder = x509.CertificateRevocationListBuilder(self._name, now, now + timedelta(days=1))
        signed = builder.add_revoked_certificate(entry).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.DER)

    def _write(self, name, key, extensions, is_authority=False):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name,
            _name(name),
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        usage = x509.KeyUsage(*[not is_authority] * 4, False, *[is_authority] * 2, False, False)
        for extension in (x509.BasicConstraints(is_authority, None), usage):
            builder = builder.add_extension(extension, critical=True)
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*identifiers, *extensions):
            builder = builder.add_extension(extension, critical=False)
        pem = serialization.Encoding.PEM
        certificate, private_key = self._folder / f"{name}.pem", self._folder / f"{name}.key.pem"
        certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        private_key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return certificate, private_key


def _name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
