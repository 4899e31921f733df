"""Ways for the proxy to misbehave.

A fault is pickled into the proxy's process, so its class belongs here and not in a test. Its
methods are called from one thread per connection. Each may sleep, or end the client's connection by
raising ConnectionResetError for a reset, EOFError for a clean close, or Stall for silence.
"""

import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from support.wire import PIECE, Head


class Stall(Exception):
    """Send nothing more, and keep the connection open for as long as the client does."""


class Fault:
    """The hooks; this one does no harm."""

    piece = PIECE  # The most of a reply's body that goes at once.

    def on_request(self, request: Head) -> bytes | None:
        """May edit the request, or return a whole reply to send in place of the server's."""
        return None

    def on_reply(self, request: Head, reply: Head) -> None:
        """May edit the head of the server's reply."""

    def before_body(self, request: Head, reply: Head) -> Iterator[bytes]:
        """What to send between the head of the reply and its body."""
        return iter(())

    def on_body(self, request: Head, sent: int) -> None:
        """Called before each piece of a reply's body, of which `sent` bytes have gone."""


def canned_reply(status: int, body: str) -> bytes:
    data = body.encode()
    fields = [("Content-Length", str(len(data))), ("Connection", "close")]
    return bytes(Head(f"HTTP/1.1 {status} Injected", fields)) + data


@dataclass
class Unavailable(Fault):
    """Answer every `period`th request with S3's 503; the default is an outage."""

    period: int = 1
    seen: int = 0

    def on_request(self, request: Head) -> bytes | None:
        self.seen += 1
        if (self.seen - 1) % self.period:
            return None
        return canned_reply(503, "<Error><Code>SlowDown</Code><Message>Injected</Message></Error>")


class WritesUnavailable(Fault):
    """An outage of every request but GET and HEAD."""

    def on_request(self, request: Head) -> bytes | None:
        return None if request.method in ("GET", "HEAD") else Unavailable().on_request(request)


@dataclass
class Reset(Fault):
    """Reset the connection once `after` bytes of a reply's body have gone."""

    after: int

    def on_body(self, request: Head, sent: int) -> None:
        if sent >= self.after:
            raise ConnectionResetError


@dataclass
class ResetEvery(Fault):
    """Reset a connection each time that `size` bytes have passed, over all replies together."""

    size: int
    total: int = 0
    counted: dict[int, int] = field(default_factory=dict)

    def on_body(self, request: Head, sent: int) -> None:
        connection = threading.get_ident()
        self.total += max(0, sent - self.counted.get(connection, 0))
        self.counted[connection] = sent
        if self.total >= self.size:
            self.total = 0
            raise ConnectionResetError


@dataclass
class Break(Fault):
    """Raise `how` once `after` bytes of a body have gone, or with None before any reply."""

    how: type[Exception]
    after: int | None = None

    def on_request(self, request: Head) -> None:
        if self.after is None:
            raise self.how

    def on_body(self, request: Head, sent: int) -> None:
        if self.after is not None and sent >= self.after:
            raise self.how


@dataclass
class Canned(Fault):
    """Answer in the server's place."""

    status: int
    body: str = ""

    def on_request(self, request: Head) -> bytes:
        return canned_reply(self.status, self.body)


@dataclass
class Late(Fault):
    """Pass a request on only after `seconds`."""

    seconds: float

    def on_request(self, request: Head) -> None:
        time.sleep(self.seconds)


@dataclass
class Trickle(Fault):
    """Send bodies at `rate` bytes a second, a little at a time."""

    rate: int
    piece = 2048

    def on_body(self, request: Head, sent: int) -> None:
        time.sleep(self.piece / self.rate)


@dataclass
class Clipped(Fault):
    """State that a body is `size` bytes long, so that its start passes for all of it."""

    size: int

    def on_reply(self, request: Head, reply: Head) -> None:
        if reply.chunked or int(reply.get("Content-Length") or 0) > self.size:
            reply.set("Transfer-Encoding", None)
            reply.set("Content-Length", str(self.size))
            reply.set("Connection", "close")


class OtherRange(Fault):
    """Have the server send a range that starts a byte late. HDFS's reply is then too short."""

    def on_request(self, request: Head) -> None:
        if found := re.search(r"offset=(\d+)&length=(\d+)", request.line):
            late = f"offset={int(found[1]) + 1}&length={int(found[2]) - 1}"
            request.line = request.line.replace(found[0], late)
        if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.get("Range")):
            request.set("Range", f"bytes={int(found[1]) + 1}-{int(found[2]) + 1}")


class NoRange(Fault):
    """Have the server send the object from its start, whatever was asked for."""

    def on_request(self, request: Head) -> None:
        request.line = re.sub(r"offset=\d+&length=\d+", "offset=0", request.line)
        request.set("Range", None)


@dataclass
class Only(Fault):
    """Apply `fault` to every `period`th request that `pattern` is found in, up to `times`."""

    fault: Fault
    pattern: str = ""
    period: int = 1
    times: int = 1 << 62
    seen: int = 0
    chosen: dict[int, Fault] = field(default_factory=dict)

    def on_request(self, request: Head) -> bytes | None:
        fault = Fault()
        if re.search(self.pattern, request.target):
            if self.seen % self.period == 0 and self.seen // self.period < self.times:
                fault = self.fault
            self.seen += 1
        self.chosen[threading.get_ident()] = fault
        return fault.on_request(request)

    def on_reply(self, request: Head, reply: Head) -> None:
        self.chosen.get(threading.get_ident(), Fault()).on_reply(request, reply)

    def on_body(self, request: Head, sent: int) -> None:
        self.chosen.get(threading.get_ident(), Fault()).on_body(request, sent)


@dataclass
class NoRecursiveListings(Fault):
    """Refuse an S3 listing that has no delimiter, as a bucket's policy may."""

    def on_request(self, request: Head) -> bytes | None:
        if "list-type=" in request.target and "delimiter=" not in request.target:
            return canned_reply(403, "<Error><Code>AccessDenied</Code></Error>")
        return None
