"""Makes a run's token and, for an address that other machines can reach, its TLS certificate."""

import base64
import dataclasses
import datetime
import secrets
import ssl

from seed_rl_lite.config.addresses import Address
from seed_rl_lite.errors import import_extra
from seed_rl_lite.service.protocol import SERVER_NAME


@dataclasses.dataclass(frozen=True, repr=False)
class Secret:
    """What a server needs in order to recognise its clients, and to prove who it is.

    Attributes:
        token: What each client presents. With TLS, a dot and the certificate follow its random part, so that a client
            needs nothing else in order to recognise the server.
        private_key: The key of the certificate, as PEM. It is empty without TLS.
    """

    token: str
    private_key: str = ""

    @classmethod
    def new(cls, address: Address) -> "Secret":
        """Returns a random secret for a server at `address`. It has a certificate unless the address is loopback."""
        if address.is_loopback:
            return cls(secrets.token_hex())
        certificate, private_key = _self_signed()
        return cls(f"{secrets.token_hex()}.{base64.urlsafe_b64encode(certificate).decode()}", private_key)


def certificate_in(token: str) -> str:
    """Returns the certificate in a token as PEM, or "" if it has none."""
    encoded = token.partition(".")[2]
    return encoded and ssl.DER_cert_to_PEM_cert(base64.urlsafe_b64decode(encoded))


def _self_signed() -> tuple[bytes, str]:
    """Returns a new certificate as DER, and its key as PEM. It never expires, so a wrong clock does no harm."""
    import_extra("cryptography", "serving other machines", "service")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 1, 1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(serialization.Encoding.DER), pem.decode()
