"""The habits of other S3 stores, for the proxy in front of the one that runs; see faults.py."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from support.faults import Fault, canned_reply
from support.wire import Head

CONDITIONS = "If-Match", "If-None-Match"


def error(status: int, code: str, message: str = "") -> bytes:
    return canned_reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


def check_signed_headers(request: Head) -> bytes | None:
    """AWS's refusal of a request by ckptfs that signs too little. MinIO checks the signature."""
    signed = request.get("Authorization").partition("SignedHeaders=")[2].partition(",")[0]
    if not signed or not request.get("User-Agent").startswith("ckptfs"):
        return None
    sent = {name.lower() for name, _ in request.fields}
    needed = {"host", "x-amz-date", "x-amz-content-sha256"}
    needed |= {name for name in sent if name.startswith(("x-amz-", "content-md5", "content-type"))}
    if missing := needed - (sent & set(signed.split(";"))):
        return error(403, "AccessDenied", f"Headers are not signed: {sorted(missing)}")
    return None


def is_write(request: Head) -> bool:
    return request.method in ("PUT", "POST")


def is_completion(request: Head) -> bool:
    return request.method == "POST" and "uploadId=" in request.target


class IgnoresConditions(Fault):
    def on_request(self, request: Head) -> None:
        for name in CONDITIONS:
            request.set(name, None)


@dataclass
class RefusesConditions(Fault):
    status: int

    def on_request(self, request: Head) -> bytes | None:
        is_conditional = is_write(request) and any(map(request.get, CONDITIONS))
        return error(self.status, "NotImplemented") if is_conditional else None


class WantsBareEtags(Fault):
    def on_request(self, request: Head) -> bytes | None:
        is_quoted = is_write(request) and '"' in request.get("If-Match")
        return error(412, "PreconditionFailed") if is_quoted else None


class DeniesAbsence(Fault):
    """As for a key that may list only one prefix."""

    def on_reply(self, request: Head, reply: Head) -> None:
        if request.method == "HEAD" and reply.status == 404:
            reply.line = "HTTP/1.1 403 Forbidden"


@dataclass
class SlowCompletion(Fault):
    """Send four spaces a second before the result."""

    seconds: int

    def on_reply(self, request: Head, reply: Head) -> None:
        if is_completion(request) and not reply.chunked:
            reply.set("Content-Length", str(int(reply.get("Content-Length")) + 4 * self.seconds))

    def before_body(self, request: Head, reply: Head) -> Iterator[bytes]:
        for _ in range(4 * self.seconds if is_completion(request) else 0):
            time.sleep(0.25)
            yield b"1\r\n \r\n" if reply.chunked else b" "


class LateFailure(Fault):
    """Report a failure once the server has taken all of the request."""

    def on_reply(self, request: Head, reply: Head) -> None:
        reply.line = "HTTP/1.1 500 Injected"
