"""A certificate for servers on loopback."""

import subprocess
from pathlib import Path


def certificate(folder: Path, hosts: str = "IP:127.0.0.1,DNS:localhost") -> tuple[Path, Path]:
    """Return a key and its certificate, which is its own authority."""
    key, signed = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = f"subjectAltName={hosts}"
    command = [*request.split(), "-addext", names, "-keyout", str(key), "-out", str(signed)]
    subprocess.run(command, capture_output=True, check=True)
    return key, signed
