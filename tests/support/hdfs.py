"""Hadoop's own HDFS on loopback, folders on it, and the proxies in front of it."""

import contextlib
import getpass
import json
import subprocess
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from support import ROOT
from support.faults import Fault
from support.proxy import Proxy, Traffic, http_proxy
from support.wire import Head

type Body = bytes | Iterable[bytes]


def send(method: str, url: str, body: Body = b"") -> tuple[str | None, bytes]:
    """Return the reply's Location and its body."""
    address = urlsplit(url)
    with contextlib.closing(HTTPConnection(address.netloc, blocksize=1 << 20)) as connection:
        connection.request(method, f"{address.path}?{address.query}", body)
        reply = connection.getresponse()
        data = reply.read()
    if reply.status >= 400:
        raise OSError(f"{method} {url}: HTTP {reply.status}: {data[:500]!r}")
    return reply.getheader("Location"), data


@dataclass
class Folder:
    """Its methods talk straight to the server, so that a proxy counts only what ckptfs asks for."""

    namenode: str
    path: str

    def url(self, name: str = "") -> str:
        return f"webhdfs://{self.namenode}{self.path}/{name}".removesuffix("/")

    def request_url(self, op: str, name: str, **parameters: Any) -> str:
        query = urlencode({"op": op, "user.name": getpass.getuser(), **parameters})
        return f"http://{self.namenode}/webhdfs/v1{quote(f'{self.path}/{name}')}?{query}"

    def call(self, method: str, op: str, name: str, body: Body = b"", **parameters: Any) -> bytes:
        """One operation of WebHDFS, with its redirect."""
        location, data = send(method, self.request_url(op, name, **parameters))
        return send(method, location, body)[1] if location else data

    def put(self, name: str, data: Body, **parameters: Any) -> None:
        self.call("PUT", "CREATE", name, data, overwrite="true", **parameters)

    def put_many(self, files: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.put, files.keys(), files.values()))

    def get(self, name: str) -> bytes:
        return self.call("GET", "OPEN", name)

    def status(self, name: str) -> Any:
        return json.loads(self.call("GET", "GETFILESTATUS", name))["FileStatus"]

    def mkdir(self, name: str) -> None:
        self.call("PUT", "MKDIRS", name)

    def rename(self, name: str, to: str) -> None:
        destination = f"{self.path}/{to}"
        self.call("PUT", "RENAME", name, destination=destination, renameoptions="OVERWRITE")

    def delete(self, name: str) -> None:
        self.call("DELETE", "DELETE", name, recursive="true")

    def upload(self, folder: Path, prefix: str = "") -> str:
        """Copy what `folder` holds to `prefix`, and return that as a source for ckptfs."""

        def copy(path: Path) -> None:
            name = str(prefix / path.relative_to(folder))
            if path.is_dir():
                self.mkdir(name)
            elif path.is_file():
                with path.open("rb") as file:
                    self.put(name, file)

        self.mkdir(prefix)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(copy, sorted(folder.rglob("*"))))
        return self.url(prefix)


@dataclass
class HdfsServer:
    namenode: str
    conf: Path
    process: subprocess.Popen[str]

    def folder(self, name: str | None = None) -> Folder:
        """The top-level folder of that name, made if need be; with no name, a new one."""
        folder = Folder(self.namenode, f"/{name or f'test-{uuid.uuid4().hex[:12]}'}")
        folder.mkdir("")
        return folder

    def datanode(self) -> str:
        location, _ = send("PUT", Folder(self.namenode, "").request_url("CREATE", "unwritten"))
        return urlsplit(location or "").netloc

    def command(self, line: str) -> None:
        """One of the lines that `scripts/hdfs-server --ha` obeys."""
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        if (answer := self.process.stdout.readline()) != "done\n":
            raise RuntimeError(f"{line}: {answer}")


@contextlib.contextmanager
def hadoop_script(
    script: str, *arguments: str | Path, env: Mapping[str, str] | None = None
) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """Yield the HOST:PORT that the script prints when ready, and its process."""
    command, pipe = [ROOT / "scripts" / script, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().strip()
            if not address:
                raise RuntimeError(f"scripts/{script} ended with status {process.wait()}")
            yield urlsplit(address).netloc, process
        finally:
            process.terminate()


@contextlib.contextmanager
def hdfs_server(
    data: Path, *options: str, env: Mapping[str, str] | None = None
) -> Iterator[HdfsServer]:
    with hadoop_script("hdfs-server", data, *options, env=env) as (namenode, process):
        yield HdfsServer(namenode, data / "conf", process)


@dataclass
class Rerouted(Fault):
    """Send the namenode's redirects to the datanode's proxy, and apply `fault` besides."""

    datanode: str
    fault: Fault

    def on_request(self, request: Head) -> bytes | None:
        return self.fault.on_request(request)

    def on_reply(self, request: Head, reply: Head) -> None:
        if location := reply.get("Location"):
            reply.set("Location", urlsplit(location)._replace(netloc=self.datanode).geturl())
        self.fault.on_reply(request, reply)

    def on_body(self, request: Head, sent: int) -> None:
        self.fault.on_body(request, sent)


@dataclass
class HdfsProxy:
    """A proxy for the namenode and one for the datanode."""

    namenode: Proxy
    datanode: Proxy

    def url(self, source: str) -> str:
        """The same source through the proxies."""
        return urlsplit(source)._replace(netloc=urlsplit(self.namenode.endpoint()).netloc).geturl()

    def shape(self, latency: float = 0, rate: float | None = None) -> None:
        self.namenode.shape(latency, rate)
        self.datanode.shape(latency, rate)

    def inject(self, namenode: Fault | None = None, datanode: Fault | None = None) -> None:
        address = urlsplit(self.datanode.endpoint()).netloc
        self.namenode.inject(Rerouted(address, namenode or Fault()))
        self.datanode.inject(datanode)

    def reset(self) -> None:
        self.namenode.reset()
        self.datanode.reset()

    def traffic(self) -> Traffic:
        return Traffic(self.datanode.traffic().exchanges + self.namenode.traffic().exchanges)


@contextlib.contextmanager
def hdfs_proxies(server: HdfsServer) -> Iterator[HdfsProxy]:
    with (
        http_proxy(f"http://{server.namenode}") as namenode,
        http_proxy(f"http://{server.datanode()}") as datanode,
    ):
        proxy = HdfsProxy(namenode, datanode)
        proxy.inject()
        yield proxy
