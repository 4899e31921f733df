"""The table of rows, which each module of rows adds to."""

from collections.abc import Callable, Iterator

from bench.bench import Bench
from bench.figure import Figure

type Row = Callable[[Bench], Iterator[Figure]]

ROWS: dict[str, Row] = {}


def row(function: Row) -> Row:
    ROWS[function.__name__.replace("_", "-")] = function
    return function
