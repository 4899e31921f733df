"""Folders of checkpoints as people's own scripts write them.

Each layout lists its files in the order in which they were saved, a minute apart.
"""

import errno
import os

import torch

from support.runs import (
    save,
    set_time,
    weights,
    write,
)
from support.tensors import adam

DOUBT, ABSENT = errno.EIO, errno.ENOENT


def full(seed, **recorded):
    return {"model": weights(seed), "optimizer": adam(weights(seed)), **recorded}


def other(seed, name="critic"):
    return {f"{name}.weight": torch.full((2, 3), float(seed))}


def bare(*files):
    return {name: weights(seed) for seed, name in enumerate(files)}


def lay_out(run, files):
    for minute, (name, content) in enumerate(files.items(), 1):
        (write if isinstance(content, str) else save)(run / name, content)
        set_time(run / name, 1_000_000 + 60 * minute)
    return run


def outcome(path):
    try:
        return os.readlink(path)
    except OSError as error:
        return error.errno


def check_all(mount, source, subtests, layouts):
    """`layouts` maps a title to its files, and to where some names must lead."""
    for title, (files, _) in layouts.items():
        lay_out(source / title, files)
    tree = mount(source)
    for title, (_, wanted) in layouts.items():
        with subtests.test(title):
            assert {name: outcome(tree / title / f"@{name}") for name in wanted} == wanted
