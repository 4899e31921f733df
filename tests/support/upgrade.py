"""What a release leaves on a node and in a bucket, kept as tests/samples/upgrade/VERSION.tar.gz.

To add a release's sample, run `CKPTFS=ITS-PROGRAM python -m support.upgrade` in tests/.
"""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from support import ROOT
from support.faults import WritesUnavailable
from support.mount import mounted, run_ckptfs, wait_until
from support.proxy import http_proxy
from support.runs import save, save_checkpoint, weights, write
from support.s3 import CREDENTIALS, s3_server

SAMPLES = ROOT / "tests/samples/upgrade"
BUCKET = "upgrade"
URL = f"s3://{BUCKET}"
# The cache and the journal know a store by its address, and a server's port changes with each run.
# So this name stands for it, and every request goes to the proxy on loopback.
ENDPOINT = "--s3-endpoint=http://store.localhost"


def environment(proxy):
    return {**CREDENTIALS, "http_proxy": proxy.endpoint()}


def node_options(home):
    return ENDPOINT, "--writable", f"--upload={URL}", f"--state-dir={home / 'state'}"


def sync(tree):
    done = run_ckptfs("sync", tree.path)
    assert done.returncode == 0, done.stderr


def play(work, sample, proxy):
    """`saved` gets what the job wrote last under each name."""
    env, saved, local = environment(proxy), sample / "saved", sample / "local"
    for step in 1, 2, 3, 4:
        save_checkpoint(saved / "run", step)
    save(saved / "run/last.ckpt", {"state_dict": weights(4), "global_step": 4})
    write(saved / "run/params.yaml", "rate: 0.1\n")
    save_checkpoint(saved / "packed", 1)

    options = *node_options(work), "--upload-format=tar", saved.parent / "other", URL
    shutil.copytree(saved / "packed", sample / "other/packed")
    with mounted(work / "packer", options, env) as tree:
        sync(tree)
    shutil.rmtree(sample / "other")

    local.mkdir()
    with mounted(work / "node", [*node_options(sample), local, URL], env, sample / "cache") as tree:
        run = tree / "run"
        for name in "checkpoint-1", "checkpoint-2":
            shutil.copytree(saved / "run" / name, run / name)
        shutil.copy(saved / "run/params.yaml", run)
        save(run / "last.ckpt", {"state_dict": weights(2), "global_step": 2})
        sync(tree)
        for name in "checkpoint-1", "checkpoint-2", "checkpoint-2":
            shutil.rmtree(run / name)
        for folder in "run/checkpoint-1", "packed/checkpoint-1":
            for path in (tree / folder).iterdir():
                path.read_bytes()

        proxy.inject(WritesUnavailable())
        for name in "checkpoint-3", "checkpoint-4":
            shutil.copytree(saved / "run" / name, run / name)
        shutil.copy(saved / "run/last.ckpt", run)
        wait_until(lambda: len(list(sample.glob("state/upload/held/*/parcel"))) == 3, 30)
        shutil.rmtree(run / "checkpoint-3")


def record(sample, bucket):
    """A tar keeps no inode numbers, ctimes or metadata of objects, so the manifest has them."""
    manifest = {"objects": {}, "files": {}}
    for key in bucket.keys():  # noqa: SIM118
        write(sample / "bucket" / key, bucket.get(key))
        manifest["objects"][key] = bucket.client.head_object(Bucket=BUCKET, Key=key)["Metadata"]
    for path in sample.rglob("*"):
        status = path.stat()
        facts = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        manifest["files"][str(path.relative_to(sample))] = facts
    write(sample / "manifest.json", json.dumps(manifest))


def restore(archive, home, bucket):
    """Unpacks a sample. The journal is given the files' new inode numbers and ctimes."""
    with tarfile.open(archive) as tar:
        tar.extractall(home, filter="tar")
    manifest = json.loads((home / "manifest.json").read_text())
    for key, metadata in manifest["objects"].items():
        body = (home / "bucket" / key).read_bytes()
        bucket.client.put_object(Bucket=BUCKET, Key=key, Body=body, Metadata=metadata)
    for name, (_, mtime, _) in manifest["files"].items():
        os.utime(home / name, ns=(mtime, mtime))
    journal = home / "state/upload/journal"
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    for line in lines:
        inode, _, ctime = manifest["files"].get(f"local/{line.get('path')}", (None, None, None))
        if line.get("stamp", "").startswith(f"{inode}:"):
            status = (home / "local" / line["path"]).stat()
            line["stamp"] = line["stamp"].replace(str(inode), str(status.st_ino), 1)
            if line.get("ctime") == ctime:
                line["ctime"] = status.st_ctime_ns
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))


def main():
    version = run_ckptfs("--version").stdout.split()[1]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        sample = work / "sample"
        with s3_server(work / "minio") as server, http_proxy(server.endpoint) as proxy:
            bucket = server.bucket(BUCKET)
            play(work, sample, proxy)
            record(sample, bucket)
        SAMPLES.mkdir(exist_ok=True)
        with tarfile.open(SAMPLES / f"{version}.tar.gz", "w:gz") as tar:
            for path in sorted(sample.iterdir()):
                tar.add(path, path.name)


if __name__ == "__main__":
    main()
