"""Check the corpus from local folders, from MinIO and from Hadoop's HDFS.

The servers set their own times, so a case that sets times is checked only locally.
"""

import argparse
import contextlib
import json
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from support.hdfs import hdfs_server
from support.mount import program
from support.s3 import CREDENTIALS, s3_server

# Gives the sources, options and environment with which to mount a case's folders.
type Publish = Callable[[list[Path]], tuple[list[str], list[str], dict[str, str]]]

KINDS = (
    "parallel",
    "tree",
    "views",
    "shards",
    "layouts",
    "archives",
    "adapters",
    "field",
    "modules",
    "foreign",
    "selections",
)


@contextlib.contextmanager
def local(_: Path) -> Iterator[Publish]:
    yield lambda folders: (list(map(str, folders)), [], {})


@contextlib.contextmanager
def minio(data: Path) -> Iterator[Publish]:
    with s3_server(data) as server:
        yield lambda folders: (
            [server.bucket().upload(folder, "source") for folder in folders],
            [f"--s3-endpoint={server.endpoint}"],
            CREDENTIALS,
        )


@contextlib.contextmanager
def hdfs(data: Path) -> Iterator[Publish]:
    with hdfs_server(data) as server:
        yield lambda folders: ([server.folder().upload(folder) for folder in folders], [], {})


STORES = {store.__name__: store for store in (local, minio, hdfs)}


def sets_times(case: Path) -> bool:
    return bool(json.loads((case / "expect.json").read_text()).get("mtimes"))


def check_store(tool: dict[str, Any], store: str) -> bool:
    cases = list(tool["cases"](tool["CORPUS"], KINDS))
    cases = [case for case in cases if store == "local" or not sets_times(case)]
    failed = 0
    with tempfile.TemporaryDirectory() as data, STORES[store](Path(data)) as publish:
        for case in cases:
            faults = tool["check_case"](str(program()), case, publish)
            failed += bool(faults)
            for fault in faults:
                print(f"{store}: {case.name}: {fault}", flush=True)
    print(f"{store}: {len(cases) - failed} passed, {failed} failed", flush=True)
    return bool(cases) and not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", help="the path of check-corpus")
    parser.add_argument("--store", action="append", choices=STORES, help="the default is all")
    args = parser.parse_args()
    tool = runpy.run_path(args.tool)
    passed = [check_store(tool, store) for store in args.store or STORES]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
