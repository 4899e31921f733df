"""MinIO as it is deployed, and loopback stand-ins for the services around it."""

import base64
import contextlib
import hashlib
import http.client
import json
import select
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
from botocore.config import Config

from support.mount import environment, wait_until
from support.s3 import S3Server

REGION = "eu-north-1"
ROOT_KEYS = {"aws_access_key_id": "deployed", "aws_secret_access_key": "deployed-secret"}
# Every name under "localhost" is loopback.
DOMAIN = "s3.localhost"


def openssl(*arguments, cwd, data=None):
    command = ["openssl", *arguments]
    return subprocess.run(command, cwd=cwd, input=data, capture_output=True, check=True).stdout


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def client(service, endpoint, keys, region="us-east-1", ca_bundle=None):
    config = Config(proxies={}, request_checksum_calculation="when_required")
    return boto3.client(
        service, region, endpoint_url=endpoint, verify=ca_bundle, config=config, **keys
    )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(self)
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(body), "Connection": "close"}.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_DELETE = do_CONNECT = do_GET


@contextlib.contextmanager
def serving(answer):
    """Yield the address of a server. answer(request) gives (status, headers, body)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.answer, server.request_queue_size = answer, 128
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(request, endpoint):
    """The answer of the plain HTTP server at `endpoint`."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as connection:
        connection.request(request.command, request.path, headers=dict(request.headers))
        reply = connection.getresponse()
        return reply.status, dict(reply.headers), reply.read()


def tunnel(request, port):
    """Answer a CONNECT with a tunnel to that loopback port, whichever host it names."""
    near = request.connection
    with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while data := (end := select.select([near, far], [], [])[0][0]).recv(1 << 16):
            (far if end is near else near).sendall(data)
    return 200, {}, b""


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


class IdentityProvider:
    """As much of OpenID Connect as it takes for MinIO to trust its tokens."""

    AUDIENCE = "ckptfs"
    ROLE = f"arn:minio:iam:{REGION}::role/{base64url(hashlib.sha1(AUDIENCE.encode()).digest())}"

    def __init__(self, folder):
        self.folder = folder
        openssl("genrsa", "-out", "issuer.key", "2048", cwd=folder)
        modulus = openssl("rsa", "-in", "issuer.key", "-noout", "-modulus", cwd=folder)
        n = base64url(bytes.fromhex(modulus.decode().split("=")[1]))
        self.key = {"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB", "n": n}

    def answer(self, request):
        keys = f"http://{request.headers['Host']}/keys"
        document = {"keys": [self.key]} if request.path == "/keys" else {"jwks_uri": keys}
        return 200, {"Content-Type": "application/json"}, json.dumps(document).encode()

    def token(self, expires):
        """MinIO's keys for this token expire when it does."""
        claims = {"sub": "job", "aud": self.AUDIENCE, "exp": expires}
        parts = {"alg": "RS256", "typ": "JWT", "kid": "1"}, claims
        text = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        signed = openssl(
            "dgst", "-sha256", "-sign", "issuer.key", cwd=self.folder, data=text.encode()
        )
        return f"{text}.{base64url(signed)}"


@dataclass
class Deployment(S3Server):
    port: int
    ca_bundle: Path
    identity: IdentityProvider


def make_certificates(folder):
    new = ["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    openssl(*new, "-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.pem", cwd=folder)
    openssl(
        *new,
        *("-subj", "/CN=MinIO", "-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", f"subjectAltName=IP:127.0.0.1,DNS:{DOMAIN},DNS:*.{DOMAIN}"),
        *("-addext", "basicConstraints=CA:FALSE", "-keyout", "private.key", "-out", "public.crt"),
        cwd=folder,
    )


def is_ready(server):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", server.port)):
        return server.client.list_buckets()


@contextlib.contextmanager
def deployment(folder):
    """MinIO with TLS under a private authority, a region, a domain and an identity provider."""
    make_certificates(folder)
    identity, ca_bundle = IdentityProvider(folder), folder / "ca.pem"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint = f"https://127.0.0.1:{port}"
    s3 = client("s3", endpoint, ROOT_KEYS, REGION, str(ca_bundle))
    server = Deployment(endpoint, s3, port, ca_bundle, identity)
    minio = Path(sys.executable).parent / "minio"
    options = ["--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", folder]
    with serving(identity.answer) as issuer:
        settings = {
            "MINIO_ROOT_USER": ROOT_KEYS["aws_access_key_id"],
            "MINIO_ROOT_PASSWORD": ROOT_KEYS["aws_secret_access_key"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_SITE_REGION": REGION,
            "MINIO_DOMAIN": DOMAIN,
            "MINIO_IDENTITY_OPENID_CONFIG_URL": f"{issuer}/.well-known/openid-configuration",
            "MINIO_IDENTITY_OPENID_CLIENT_ID": identity.AUDIENCE,
            "MINIO_IDENTITY_OPENID_ROLE_POLICY": "readwrite",
        }
        command = [minio, "server", *options, folder / "data"]
        with subprocess.Popen(command, env=environment(settings)) as process:
            try:
                wait_until(lambda: is_ready(server), 60)
                yield server
            finally:
                process.kill()


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


@dataclass
class Home:
    """A user's home folder. `env` points ckptfs at it, and at a loopback STS."""

    path: Path
    sts: str

    def write(self, name, text):
        (self.path / ".aws").mkdir(exist_ok=True)
        (self.path / "new").write_text(text)
        return (self.path / "new").replace(self.path / name)

    def env(self, **more):
        return {
            "HOME": str(self.path),
            "AWS_CONFIG_FILE": "",
            "AWS_SHARED_CREDENTIALS_FILE": "",
            "AWS_ENDPOINT_URL_STS": self.sts,
            **{name: str(value) for name, value in more.items()},
        }


def section(title, **values):
    return f"[{title}]\n" + "".join(f"{name} = {value}\n" for name, value in values.items())
