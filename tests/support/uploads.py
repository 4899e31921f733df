"""A node that saves through a mount, and what its store then holds."""

import io
import json
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from support.faults import Fault, WritesUnavailable
from support.mount import run_ckptfs, unmount
from support.s3 import Bucket
from support.stores import Store
from support.wire import Head

PATIENCE = 60


@dataclass
class Withheld(Fault):
    """An outage for the writes that would make plain files of this name appear."""

    name: str

    def on_request(self, request: Head) -> bytes | None:
        target = unquote(request.target)
        is_plain = self.name in target and "/.ckptfs/" not in target
        return WritesUnavailable().on_request(request) if is_plain else None


@dataclass
class Node:
    """A local folder and a state folder, which outlast its mounts."""

    store: Store
    home: Path
    state: Path | None = None
    tree: Any = field(init=False)

    @property
    def local(self):
        return self.home / "local"

    @property
    def state_dir(self):
        return self.state or self.home / "state"

    def mount(self, *options):
        self.local.mkdir(parents=True, exist_ok=True)
        url = f"{self.store.files.url()}/"
        own = "--writable", f"--upload={url}", f"--state-dir={self.state_dir}"
        self.tree = self.store.mount(*own, *options, self.local, url)
        return self.tree

    def die(self):
        self.tree.process.kill()
        self.tree.process.wait()
        unmount(self.tree.path)

    def try_sync(self, *options):
        return run_ckptfs("sync", *options, self.tree.path)

    def sync(self):
        done = self.try_sync()
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    def uploads(self):
        return json.loads(run_ckptfs("status", "--json", self.tree.path).stdout)["uploads"]

    def states(self):
        return {each["path"]: each["state"] for each in self.uploads()["pending"]}

    def held(self):
        roots = self.state_dir / "upload/held", self.local / ".ckptfs-upload"
        return [path for root in roots for path in root.rglob("*") if path.is_file()]


def all_names(files, folder=""):
    if isinstance(files, Bucket):
        return set(files.keys())
    found = set()
    for each in json.loads(files.call("GET", "LISTSTATUS", folder))["FileStatuses"]["FileStatus"]:
        name = folder + each["pathSuffix"]
        found |= all_names(files, f"{name}/") if each["type"] == "DIRECTORY" else {name}
    return found


def stored_names(files):
    """What other tools would take for the user's files."""
    return {name for name in all_names(files) if ".ckptfs" not in name.split("/")}


def stored(store):
    return {name: store.files.get(name) for name in stored_names(store.files)}


def puts(node):
    """The plain files that were sent in one request each, in order, with their sizes."""
    exchanges = node.store.proxy.traffic().exchanges
    return [
        (unquote(each.request.target).rsplit("/", 1)[1], each.uploaded)
        for each in exchanges
        if each.request.method == "PUT" and "/.ckptfs" not in each.request.target
    ]


def leftovers(store):
    """What unfinished uploads have left in the store."""
    files = store.files
    if isinstance(files, Bucket):
        return files.client.list_multipart_uploads(Bucket=files.name).get("Uploads", [])
    return [name for name in all_names(files) if name.endswith("._COPYING_")]


def contents(folder, top=None):
    """The bytes of each file in `folder`, by its path from `top`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(top or folder)): path.read_bytes() for path in paths}


def unpacked(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
