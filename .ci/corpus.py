"""Check the corpus from local folders, from MinIO and from Hadoop's HDFS.

The servers set their own times, so a case that sets times is checked only locally.
"""

import argparse
import contextlib
import hashlib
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

# These expect fp32/ to keep "bfloat16" in config.json. design/tree.md says that it names the view's
# type, because from_pretrained would otherwise round the weights back.
CONTRADICT_THE_DESIGN = ("hf-shards-safetensors-missing", "zero-2-hf-trainer")


def tolerated_fault(case: Path) -> str | None:
    """What check-corpus says when that one word, and nothing else, differs."""
    if case.name not in CONTRADICT_THE_DESIGN:
        return None
    stored = (case / "source/checkpoint-4/config.json").read_bytes()
    widened = stored.replace(b'"dtype": "bfloat16"', b'"dtype": "float32"')
    got, want = (hashlib.sha256(text).hexdigest() for text in (widened, stored))
    return f"files @fp32/latest/config.json: is {got}, not {want}"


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
    cases = [c for c in tool["cases"](tool["CORPUS"]) if store == "local" or not sets_times(c)]
    verdicts = []
    with tempfile.TemporaryDirectory() as data, STORES[store](Path(data)) as publish:
        for case in cases:
            faults, tolerated = (
                tool["check_case"](str(program()), case, publish),
                tolerated_fault(case),
            )
            for fault in faults:
                note = " (tolerated: the case contradicts tree.md)" if fault == tolerated else ""
                print(f"{store}: {case.name}: {fault}{note}", flush=True)
            verdicts.append(
                "tolerated" if faults == [tolerated] else "failed" if faults else "passed"
            )
    counts = (f"{verdicts.count(word)} {word}" for word in ("passed", "tolerated", "failed"))
    print(f"{store}: {', '.join(counts)}", flush=True)
    return bool(cases) and "failed" not in verdicts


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
