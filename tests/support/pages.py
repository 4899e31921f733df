"""Reading the manual's Markdown."""

import re

from support import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """The page's code blocks in that language."""
    return [code for kind, code in FENCE.findall((ROOT / page).read_text()) if kind == language]


def prose(path):
    return FENCE.sub("", path.read_text())
