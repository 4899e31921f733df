"""The races as one picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure as Picture

from bench.figure import Figure
from bench.race import OURS


def draw(rows: Mapping[str, Sequence[Figure]], path: Path) -> None:
    """`rows` maps each row's title to its figures. The suffix of `path` chooses the format."""
    races = {title: [f for f in figures if f.charted] for title, figures in rows.items()}
    races = {title: bars for title, bars in races.items() if bars}
    if not races:
        raise SystemExit("there is nothing to draw: choose a row in which peers run")
    heights = [len(bars) + 1 for bars in races.values()]
    picture = Picture(figsize=(8, 0.6 + 0.27 * sum(heights)), layout="constrained")
    panels = picture.subplots(len(races), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, bars) in zip(panels, races.items(), strict=True):
        colours = ["#0b6fb8" if OURS in bar.what else "#b0b0b0" for bar in bars]
        drawn = panel.barh([bar.what for bar in bars], [bar.value for bar in bars], color=colours)
        panel.bar_label(drawn, fmt="%.1f s", padding=3, fontsize=9)
        panel.set_title(title.removesuffix("."), loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.tick_params(length=0, labelsize=9, labelbottom=False)
        panel.margins(x=0.1)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[-1].set_xlabel("shorter is better; each race has its own scale", fontsize=9)
    # Text stays text, and the same figures give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        picture.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
