"""Ways for the proxy to misbehave.

A fault is pickled into the proxy's process, so its class belongs here and not in a test. Its
methods are called from one thread per connection. Each may sleep, to stall, or raise
ConnectionResetError, to reset the client's connection.
"""

from dataclasses import dataclass

from harness.wire import Head


class Fault:
    """The hooks; this one does no harm."""

    def on_request(self, request: Head) -> bytes | None:
        """May edit the request, or return a whole reply to send in place of the server's."""
        return None

    def on_reply(self, request: Head, reply: Head) -> None:
        """May edit the head of the server's reply."""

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


@dataclass
class Reset(Fault):
    """Reset the connection once `after` bytes of a reply's body have gone."""

    after: int

    def on_body(self, request: Head, sent: int) -> None:
        if sent >= self.after:
            raise ConnectionResetError
