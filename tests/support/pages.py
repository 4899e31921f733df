"""Reading the manual's Markdown."""

import re

from support import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ ([^\n]*)", re.MULTILINE)


def blocks(page, language):
    """The page's code blocks in that language."""
    return [code for kind, code in FENCE.findall((ROOT / page).read_text()) if kind == language]


def prose(path):
    return FENCE.sub("", path.read_text())


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The language and code of each block, by the anchor of the heading above it."""
    text, found = (ROOT / page).read_text(), {}
    for block in FENCE.finditer(text):
        heading = HEADING.findall(FENCE.sub("", text[: block.start()]))[-1]
        found.setdefault(anchor(heading), []).append(block.groups())
    return found


def console_steps(block):
    """Each command of a transcript, with the output that is shown for it."""
    return [step.partition("\n")[::2] for step in f"\n{block}".split("\n$ ")[1:]]


def assert_shown(shown, output):
    """Up to spacing and ages; "..." stands for part of a line. If nothing is shown, all passes."""

    def plain(text):
        lines = [" ".join(line.split()) for line in text.strip().splitlines()]
        return re.sub(r"(?<=B )(\d+[a-z]+ )+", "AGE ", "\n".join(lines))

    pattern = ".*".join(map(re.escape, plain(shown).split("...")))
    assert not pattern or re.fullmatch(pattern, plain(output)), f"{output}\nis not\n{shown}"
