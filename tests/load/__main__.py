"""Puts a mount under load. "scripts/test threads" and scripts/soak run this."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import torch

from load import forms
from load.commands import Commander, ask
from load.crowd import Crowd, Job
from load.gauges import Gauges
from load.reading import Reader
from load.world import Folder, Place, Remote, Replaced, Run
from load.writing import Hider, Scribbler, Uploaded
from support.mount import Argument, mounted
from support.s3 import CREDENTIALS, S3Server, s3_server

READERS = 64
CACHE_SIZE = 12 << 20


def make_runs(tree: Path, local: Folder, remote: Remote) -> list[Run]:
    packed = [forms.tarred, forms.gzipped, forms.zipped]
    return [
        Run(tree / "files", [forms.torch_file], [remote]),
        Run(tree / "packed", packed, [remote]),
        Run(tree / "sharded", [forms.zero, forms.indexed], [remote]),
        Run(tree / "overlaid", [forms.folder, forms.zero, forms.indexed], [local, remote]),
        Run(tree / "local", [forms.torch_file], [local]),
    ]


def put_under_load(work: Path, s3: S3Server, kind: str, options: argparse.Namespace) -> list[str]:
    """Returns what went wrong."""
    rng, tree = random.Random(options.seed), work / "mnt"
    local, remote = Folder(work / "local"), Remote(s3.bucket())
    runs = make_runs(tree, local, remote)
    for run in runs:
        run.fill(rng)
    replaced = Replaced(tree / "data/replaced.raw", remote)
    replaced.save()
    reader = Reader(runs, replaced, tree / "data/large.raw", rng.randbytes(2 * CACHE_SIZE))
    remote.save("data", {reader.large.name: reader.large_content})

    sources: list[Argument] = [local.path, remote.bucket.url(), f"--s3-endpoint={s3.endpoint}"]
    sources += [f"--cache-dir={work / 'cache'}", f"--cache-size={CACHE_SIZE}", "--refresh=0.5"]
    jobs: dict[str, list[Job]] = {
        "reads": [reader] * READERS,
        "changes": [replaced.advance, *(run.advance for run in runs)],
        "commands": Commander(tree, runs, sources, CREDENTIALS).jobs(),
    }
    arguments = list(sources)
    if kind != "read-only":
        arguments.append("--writable")
        hider = Hider(tree / "data/hidden.raw", rng.randbytes(1000))
        remote.save("data", {hider.path.name: hider.content})
        jobs["writes"] = [hider, *(Scribbler(tree / "scratch", owner) for owner in "wxyz")]
        through: Place = Folder(tree)
        if kind == "uploading":
            arguments += [f"--upload={remote.bucket.url()}", "--keep-local=2"]
            through = Uploaded(tree, local.path, remote)
        for run in runs:
            run.places = [through if place is local else place for place in run.places]

    with mounted(work, arguments, CREDENTIALS) as mount:
        crowd, gauges = Crowd(jobs, options.seed), Gauges(mount)
        crowd.run(options.seconds, gauges.sample if options.flat else lambda: None)
        failures = crowd.failures
        if not failures:
            fetched = ask("status", tree)["transfers"]["fetched_bytes"]
            print(f"{kind}: {crowd.summary()}; {fetched >> 20} MiB fetched", flush=True)
            if fetched < 2 * CACHE_SIZE:
                failures.append("too little was fetched to make the cache evict")
        if options.flat and not failures:
            print(gauges.table(), flush=True)
            failures += gauges.growths()
        # The jobs end at any moment, which may leave an upload pending.
        if (status := mount.abort()) not in (0, int(kind == "uploading")):
            failures.append(f"the daemon ended with status {status}")
        return failures and [*failures, "The log ends:", *mount.log().splitlines()[-20:]]


def main() -> int:
    kinds = ["read-only", "writable", "uploading"]
    parser = argparse.ArgumentParser(prog="load", description="Put a mount under load.")
    parser.add_argument("--seconds", type=float, default=4, help="for each kind of mount")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mount", choices=kinds, action="append", help="all, unless given")
    parser.add_argument("--flat", action="store_true", help="fail if what the daemon holds grows")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, s3_server(Path(folder) / "s3") as s3:
        for kind in options.mount or kinds:
            if failures := put_under_load(Path(folder) / kind, s3, kind, options):
                print(f"{kind}, with seed {options.seed}:", *failures, sep="\n", file=sys.stderr)
                return 1
    return 0


sys.exit(main())
