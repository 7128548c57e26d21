"""Client certificates for etcd."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from clusters.errors import ClusterError, MissingKey
from machines.policy import EtcdAccess

# Either side of now, which allows for clocks that differ.
_VALIDITY = timedelta(minutes=30)


@dataclass(frozen=True)
class Credentials:
    secret: str
    ca: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)


def load(read_secret: Callable[..., list[bytes]], cluster_name: str, access: EtcdAccess) -> Credentials:
    """`read_secret` takes a Secret's name and keys."""
    if not (name := access.secret_name or (cluster_name and f"{cluster_name}-etcd")):
        raise ClusterError("set etcd.secretName to a Secret with ca.crt, tls.crt and tls.key")
    try:
        if access.secret_name:
            return _unexpired(Credentials(name, *read_secret(name, "ca.crt", "tls.crt", "tls.key")))
        try:
            return _signed(name, *read_secret(name, "tls.crt", "tls.key"))
        except MissingKey:  # the CA is kept elsewhere; Cluster API then uses the API server's client certificate
            client = f"{cluster_name}-apiserver-etcd-client"
            return _unexpired(
                Credentials(client, *read_secret(name, "tls.crt"), *read_secret(client, "tls.crt", "tls.key"))
            )
    except (ValueError, TypeError):
        raise ClusterError(f"Secret {name} does not hold a PEM certificate and an unencrypted key") from None


def _unexpired(credentials: Credentials) -> Credentials:
    serialization.load_pem_private_key(credentials.key, None, unsafe_skip_rsa_key_validation=True)
    for pem in (credentials.ca, credentials.certificate):
        if (end := max(c.not_valid_after_utc for c in x509.load_pem_x509_certificates(pem))) < datetime.now(UTC):
            raise ClusterError(f"a certificate in Secret {credentials.secret} expired on {end:%Y-%m-%d}; renew it")
    return credentials


def _signed(secret: str, ca_pem: bytes, ca_key_pem: bytes) -> Credentials:
    # Validating an RSA key takes longer than the whole measurement, and a bad one only fails the handshake.
    ca_key = serialization.load_pem_private_key(ca_key_pem, None, unsafe_skip_rsa_key_validation=True)
    if not isinstance(ca_key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise ClusterError(f"the key in Secret {secret} is neither RSA nor ECDSA")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "nodemend")]))
        .issuer_name(x509.load_pem_x509_certificate(ca_pem).subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _VALIDITY)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return _unexpired(Credentials(secret, ca_pem, certificate.public_bytes(pem), key_pem))
