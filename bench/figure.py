"""One measurement, and its target if it has one."""

from dataclasses import dataclass

from support.mount import MEMORY_LIMIT

UNITS = {"MB": 1e6, "MiB": 1 << 20, "s": 1, "x": 1, "bytes": 1, "requests": 1}


@dataclass
class Figure:
    """The value and the bounds are in bytes or seconds; `unit` is only how they are shown."""

    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    charted: bool = False

    @property
    def met(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        too_low = self.at_least is not None and self.value < self.at_least
        return not (too_high or too_low)

    def __str__(self) -> str:
        def shown(value: float) -> str:
            return f"{round(value / UNITS[self.unit], 2):g} {self.unit}"

        text = f"  {self.what:44}{shown(self.value):>14}"
        for words, bound in ("at most", self.at_most), ("at least", self.at_least):
            if bound is not None:
                text += f"   {words} {shown(bound)}: {'ok' if self.met else 'MISSED'}"
        return text


def memory(peak: int) -> Figure:
    return Figure("the daemon's peak memory", peak, "MiB", at_most=MEMORY_LIMIT)
