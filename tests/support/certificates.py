"""A temporary certificate authority, a server certificate for localhost and a client certificate."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def issue_certificates(output_directory):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")}
    now = datetime.datetime.now(datetime.UTC)
    paths = {}
    for name, key in keys.items():
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={common_name}") for common_name in (name, "ca"))
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension, critical in (
            (x509.BasicConstraints(name == "ca", None), True),
            (x509.KeyUsage(True, False, False, False, False, name == "ca", False, False, False), True),
            (x509.SubjectAlternativeName([x509.DNSName("localhost")]), False),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key()), False),
        ):
            builder = builder.add_extension(extension, critical)
        pem = serialization.Encoding.PEM
        paths[name] = output_directory / f"{name}.pem"
        paths[f"{name}_key"] = output_directory / f"{name}.key"
        paths[name].write_bytes(builder.sign(keys["ca"], hashes.SHA256()).public_bytes(pem))
        paths[f"{name}_key"].write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    return paths
