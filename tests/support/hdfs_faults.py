"""Ways for the proxies in front of HDFS to misbehave; see faults.py."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from support.faults import Fault, canned_reply
from support.wire import Head


def exception(name: str) -> str:
    return json.dumps({"RemoteException": {"exception": name, "message": None}})


@dataclass
class Answer(Fault):
    """Answer every `period`th request in the server's place."""

    status: int
    body: str
    period: int = 1
    seen: int = 0

    def on_request(self, request: Head) -> bytes | None:
        self.seen += 1
        return None if (self.seen - 1) % self.period else canned_reply(self.status, self.body)


@dataclass
class Cut(Fault):
    """End every `period`th body that reaches `after` bytes with that error, or with silence."""

    after: int
    error: type[Exception] | None
    period: int = 1
    seen: int = 0

    def on_body(self, request: Head, sent: int) -> None:
        if sent < self.after or request.get("X-Spared"):
            return
        self.seen += 1
        if (self.seen - 1) % self.period:
            request.set("X-Spared", "yes")
            return
        if not self.error:
            time.sleep(10)
        raise self.error or EOFError


@dataclass
class Pause(Fault):
    """Keep requests from the server until a file appears."""

    until: Path

    def on_request(self, request: Head) -> None:
        while not self.until.exists():
            time.sleep(0.01)


@dataclass
class Rewrite(Fault):
    """Replace a part of the request line."""

    old: str
    new: str

    def on_request(self, request: Head) -> None:
        request.line = request.line.replace(self.old, self.new)
