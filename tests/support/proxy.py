"""A loopback HTTP proxy that counts traffic, slows it like a distant store, and injects faults.

It runs in a process of its own. A loader that faults on a mapped file holds the interpreter's
lock meanwhile, so a proxy in the same process could never send the bytes that it waits for.
Requests pass unchanged, `Host` included, so that their signatures hold. One by ckptfs that signs
less than AWS demands is refused.
"""

import contextlib
import multiprocessing
import socket
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.managers import BaseManager
from urllib.parse import urlsplit

from support.faults import Fault, Stall
from support.s3_faults import check_signed_headers
from support.wire import Head, Peer


@dataclass
class Exchange:
    """One request and its reply. The counts are of bodies, and grow as the bytes go."""

    request: Head
    status: int = 0
    uploaded: int = 0
    fetched: int = 0

    @property
    def reads_object(self) -> bool:
        return self.request.method == "GET" and "list-type=" not in self.request.target


@dataclass
class Traffic:
    exchanges: list[Exchange]

    @property
    def requests(self) -> int:
        return len(self.exchanges)

    @property
    def fetched(self) -> int:
        """Bytes in all replies, listings included."""
        return sum(exchange.fetched for exchange in self.exchanges)

    @property
    def fetched_data(self) -> int:
        """Bytes of objects' contents."""
        return sum(exchange.fetched for exchange in self.exchanges if exchange.reads_object)

    @property
    def uploaded(self) -> int:
        return sum(exchange.uploaded for exchange in self.exchanges)


class Pacer:
    """Holds one body to a rate. Time lost to a slow reader earns only a short burst."""

    BURST_SECONDS = 0.02

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._due = time.monotonic()

    def wait(self, size: int) -> None:
        if self._rate:
            now = time.monotonic()
            self._due = max(self._due, now - self.BURST_SECONDS) + size / self._rate
            time.sleep(max(0, self._due - now))


class Proxy:
    """Start one with `http_proxy`. Only its methods reach across the processes."""

    def __init__(self, upstream: str) -> None:
        address = urlsplit(upstream)
        self._upstream = (address.hostname, address.port or 80)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._exchanges: list[Exchange] = []
        self.shape()
        self.inject(None)
        threading.Thread(target=self._accept, daemon=True).start()

    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def shape(self, latency: float = 0, rate: float | None = None) -> None:
        """Add `latency` seconds to each request, and cap each connection at `rate` bytes/s."""
        self._latency, self._rate = latency, rate

    def inject(self, fault: Fault | None) -> None:
        """Apply `fault` from now on, also to transfers under way; None ends it."""
        self._fault = fault or Fault()

    def reset(self) -> None:
        """Count afresh."""
        self._exchanges = []

    def traffic(self, quiet: float = 0.2) -> Traffic:
        """The counts, once they have stood still for `quiet` seconds, so with all readahead."""
        before = None
        while True:
            traffic = Traffic(list(self._exchanges))
            counts = (traffic.requests, traffic.fetched, traffic.uploaded)
            if counts == before or not quiet:
                return traffic
            before = counts
            time.sleep(quiet)

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.closing(Peer(connection)) as client:
            try:
                with contextlib.closing(Peer(socket.create_connection(self._upstream))) as server:
                    while self._exchange(client, server):
                        pass
            except EOFError:
                pass
            except Stall:
                with contextlib.suppress(OSError):
                    while connection.recv(1 << 16):
                        pass
            except OSError:
                # With no time to linger, closing sends a reset.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _exchange(self, client: Peer, server: Peer) -> bool:
        """Pass one request and its reply. Return whether the connection stays open."""
        exchange = Exchange(client.read_head())
        self._exchanges.append(exchange)
        time.sleep(self._latency)
        if canned := check_signed_headers(exchange.request) or self._fault.on_request(
            exchange.request
        ):
            client.socket.sendall(canned)
            return False
        self._pass_request(exchange, client, server)
        reply = self._pass_reply(exchange, client, server)
        return reply.get("Connection").lower() != "close"

    def _pass_request(self, exchange: Exchange, client: Peer, server: Peer) -> None:
        request, pacer = exchange.request, Pacer(self._rate)

        def on_piece(size: int) -> None:
            pacer.wait(size)
            exchange.uploaded += size

        server.socket.sendall(bytes(request))
        if request.get("Expect"):
            client.socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        if request.states_length:
            client.pass_body(request, server, on_piece)

    def _pass_reply(self, exchange: Exchange, client: Peer, server: Peer) -> Head:
        while (reply := server.read_head()).status == 100:
            pass
        request, pacer = exchange.request, Pacer(self._rate)

        def on_piece(size: int) -> None:
            self._fault.on_body(request, exchange.fetched)
            pacer.wait(size)
            exchange.fetched += size

        exchange.status = reply.status
        shown = Head(reply.line, list(reply.fields))
        self._fault.on_reply(request, shown)
        client.socket.sendall(bytes(shown))
        for piece in self._fault.before_body(request, reply):
            client.socket.sendall(piece)
        if request.method != "HEAD" and reply.status not in (204, 304):
            server.pass_body(reply, client, on_piece, self._fault.piece)
        return reply


class ProxyManager(BaseManager):
    pass


ProxyManager.register("Proxy", Proxy)


@contextlib.contextmanager
def http_proxy(upstream: str) -> Iterator[Proxy]:
    with ProxyManager(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager.Proxy(upstream)  # type: ignore[attr-defined]
