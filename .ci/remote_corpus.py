"""Check the corpus from MinIO. Cases that set times are left out, since S3 sets its own."""

import argparse
import json
import runpy
import sys
import tempfile
from pathlib import Path

from harness.mount import program
from harness.s3 import CREDENTIALS, s3_server


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", help="the path of check-corpus")
    parser.add_argument("--needs", action="append", default=[])
    args = parser.parse_args()
    tool = runpy.run_path(args.tool)
    cases = [
        case
        for case in tool["cases"](tool["CORPUS"], args.needs)
        if not json.loads((case / "expect.json").read_text()).get("mtimes")
    ]
    with tempfile.TemporaryDirectory() as data, s3_server(Path(data)) as server:

        def publish(folders: list[Path]) -> tuple[list[str], list[str], dict[str, str]]:
            bucket = server.bucket()
            sources = [bucket.upload(folder, f"source{n}") for n, folder in enumerate(folders)]
            return sources, [f"--s3-endpoint={server.endpoint}"], CREDENTIALS

        return int(tool["report"](str(program()), cases, publish))


if __name__ == "__main__":
    sys.exit(main())
