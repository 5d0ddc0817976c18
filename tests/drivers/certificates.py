"""TLS for a test's own server."""

import subprocess

from tests.support.needs import need_binary


def self_signed(folder):
    """The paths of a new key and of its certificate, which is for 127.0.0.1 only."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split()  # noqa: SIM905
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_binary("openssl"), *request, *names], check=True, capture_output=True)
    return key, certificate
