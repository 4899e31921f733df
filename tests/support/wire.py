"""As much of HTTP/1.1 as it takes to pass messages from one socket to another."""

import fcntl
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass

# A piece lasts 5 ms at 50 MB/s: short enough to pace by, long enough for Python not to matter.
PIECE = 256 << 10


@dataclass
class Head:
    """A request line or a status line, and the header fields in their own order and spelling."""

    line: str
    fields: list[tuple[str, str]]

    @classmethod
    def parse(cls, data: bytes) -> "Head":
        line, *rest = data.decode("latin-1").strip().split("\r\n")
        parts = (field.partition(":") for field in rest)
        return cls(line, [(name, value.strip()) for name, _, value in parts])

    def __bytes__(self) -> bytes:
        fields = (f"{name}: {value}" for name, value in self.fields)
        return "\r\n".join([self.line, *fields, "", ""]).encode("latin-1")

    def get(self, name: str) -> str:
        return next((value for key, value in self.fields if key.lower() == name.lower()), "")

    def set(self, name: str, value: str | None) -> None:
        """Replace a field; None removes it."""
        self.fields = [field for field in self.fields if field[0].lower() != name.lower()]
        if value is not None:
            self.fields.append((name, value))

    @property
    def method(self) -> str:
        return self.line.split()[0]

    @property
    def target(self) -> str:
        return self.line.split()[1]

    @property
    def status(self) -> int:
        return int(self.line.split()[1])

    @property
    def chunked(self) -> bool:
        return "chunked" in self.get("Transfer-Encoding").lower()

    @property
    def states_length(self) -> bool:
        return self.chunked or bool(self.get("Content-Length"))


class Peer:
    """One end of a connection. Reading past its end raises EOFError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._unread = b""
        self._pipe_out, self._pipe_in = os.pipe()
        fcntl.fcntl(self._pipe_in, fcntl.F_SETPIPE_SZ, PIECE)

    def close(self) -> None:
        os.close(self._pipe_out)
        os.close(self._pipe_in)
        self.socket.close()

    def read_head(self) -> Head:
        return Head.parse(self._read_through(b"\r\n\r\n"))

    def pass_body(
        self, head: Head, to: "Peer", on_piece: Callable[[int], None], most: int = PIECE
    ) -> None:
        """Pass on the body that follows `head`, calling `on_piece(size)` before each piece goes.

        A body of no stated length runs until the connection ends.
        """
        if not head.chunked:
            self._pass(int(head.get("Content-Length") or 1 << 62), to, on_piece, most)
            return
        while size := int(self._pass_line(to).split(b";")[0], 16):
            self._pass(size, to, on_piece, most)
            self._pass_line(to)
        while self._pass_line(to).strip():  # Trailers, up to an empty line.
            pass

    def _read_through(self, end: bytes) -> bytes:
        while end not in self._unread:
            data = self.socket.recv(8192)
            if not data:
                raise EOFError
            self._unread += data
        data, _, self._unread = self._unread.partition(end)
        return data + end

    def _pass_line(self, to: "Peer") -> bytes:
        line = self._read_through(b"\r\n")
        to.socket.sendall(line)
        return line

    def _pass(self, size: int, to: "Peer", on_piece: Callable[[int], None], most: int) -> None:
        at_hand, self._unread = self._unread[:size], self._unread[size:]
        if at_hand:
            on_piece(len(at_hand))
            to.socket.sendall(at_hand)
            size -= len(at_hand)
        # Spliced through a pipe, the bytes never enter this process.
        while size:
            piece = os.splice(self.socket.fileno(), self._pipe_in, min(size, most))
            if not piece:
                raise EOFError
            on_piece(piece)
            size -= piece
            while piece:
                piece -= os.splice(self._pipe_out, to.socket.fileno(), piece)
