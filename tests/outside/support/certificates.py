"""A certificate authority for one test."""

import datetime
import ssl
import uuid

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def private_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


class Authority:
    def __init__(self, folder):
        self.folder, self.key = folder, ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={uuid.uuid4()}")
        self.bundle, _ = self._sign(self.key, self.name, [], True)

    def issue(self, *names, is_ca=False):
        """The files of a certificate and of its key, for these URIs or host names."""
        names = [
            x509.UniformResourceIdentifier(name) if ":" in name else x509.DNSName(name)
            for name in names
        ]
        subject = x509.Name.from_rfc4514_string("CN=workload")
        return self._sign(ec.generate_private_key(ec.SECP256R1()), subject, names, is_ca)

    def context(self, client=None):
        context = ssl.create_default_context(cafile=self.bundle)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if client:
            context.load_cert_chain(*client)
        return context

    def _sign(self, key, subject, names, is_ca):
        now, hour = datetime.datetime.now(datetime.UTC), datetime.timedelta(hours=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), serial, now - hour, now + hour
        ).add_extension(x509.BasicConstraints(is_ca, None), True)
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), False)
        files = self.folder / f"{serial}.crt", self.folder / f"{serial}.key"
        files[0].write_bytes(builder.sign(self.key, hashes.SHA256()).public_bytes(PEM))
        files[1].write_bytes(private_pem(key))
        return files
