"""Measure ckptfs at full size. The exit status is 1 if a target is missed."""

import argparse
import dataclasses
import json
import os
import re
import sys
from pathlib import Path

from bench import (  # noqa: F401 (adds their rows)
    adapters,
    chart,
    conditions,
    costs,
    formats,
    hdfs,
    loading,
    races,
    resuming,
    saving,
    scale,
    shards,
    sweep,
)
from bench.bench import open_bench
from bench.rows import ROWS


def parse_arguments() -> argparse.Namespace:
    rows = "\n".join(f"  {name:16}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"rows:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the default is all of them")
    parser.add_argument("--data", type=Path, required=True, help="where generated data is kept")
    parser.add_argument("--repeats", type=int, default=3, help="runs per median (default: 3)")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--chart", type=Path, help="also draw the races, as .svg or .png")
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no row is called {unknown.pop()}; choose from {', '.join(ROWS)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, Linux {os.uname().release}"


def main() -> int:
    args = parse_arguments()
    print(machine())
    rows, titled, missed = {}, {}, False
    with open_bench(args.data, args.repeats) as bench:
        for name in args.rows or ROWS:
            print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
            figures = list(ROWS[name](bench))
            print(*figures, sep="\n", flush=True)
            rows[name] = [dataclasses.asdict(figure) for figure in figures]
            titled[ROWS[name].__doc__ or name] = figures
            missed |= not all(figure.met for figure in figures)
    if args.json:
        args.json.write_text(json.dumps({"version": 1, "machine": machine(), "rows": rows}))
    if args.chart:
        chart.draw(titled, args.chart)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
