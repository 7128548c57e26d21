"""Certificate authorities for the lab's servers."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nodemend.lab.scope import Scope


class Pair(NamedTuple):
    """A certificate and its key, in PEM."""

    certificate: str
    key: str

    def save(self, scope: Scope, name: str) -> tuple[Path, Path]:
        return scope.write(f"{name}.crt", self.certificate), scope.write(f"{name}.key", self.key)


class Authority:
    def __init__(self, name: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.pair = self._sign(self._name, self._key, 365, [x509.BasicConstraints(True, None), signs_certificates])

    def issue(self, name: str, *, group: str = "", addresses: Sequence[str] = (), days: float = 365) -> Pair:
        """A client's pair or, with addresses, a server's too. Negative `days` make one that has expired."""
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, name[:64])]
        if group:
            subject.append(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions: list[x509.ExtensionType] = [x509.BasicConstraints(False, None)]
        if addresses:
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
            hosts = [x509.DNSName("localhost"), *(x509.IPAddress(ip_address(address)) for address in addresses)]
            extensions.append(x509.SubjectAlternativeName(hosts))
        extensions.append(x509.ExtendedKeyUsage(usages))
        return self._sign(x509.Name(subject), ec.generate_private_key(ec.SECP256R1()), days, extensions)

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: float, extensions: list[x509.ExtensionType]
    ) -> Pair:
        now = datetime.now(UTC)
        end = now + timedelta(days=days)
        start = min(now, end) - timedelta(hours=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        identifiers = [  # Python 3.13 verifies strictly, and wants them
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *identifiers]:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return Pair(
            builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(),
            key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode(),
        )
