"""What the tree should be, worked out from the manual in the simplest way.

A source is a dict from paths to bytes. A folder is a dict from names to bytes or folders.
"""

import re

ARCHIVE = re.compile(r"(.*)\.(tar|tar\.gz|zip)")
STEP = re.compile(r"step_(\d+)")


class Packed(bytes):
    """An archive, which knows its `members`: a dict from paths to bytes."""


class Saved(bytes):
    """A safetensors file, which knows its `state`: None if it is cut short."""


def nest(files):
    top = {}
    for path, content in files.items():
        *parents, name = path.split("/")
        folder = top
        for parent in parents:
            folder = folder.setdefault(parent, {})
        folder[name] = content
    return top


def copies_of(name, layers):
    """All that could stand under the name, in order of precedence."""
    for layer in layers:
        if name in layer:
            yield layer[name]
        for other in sorted(layer):
            if isinstance(layer[other], Packed) and ARCHIVE.fullmatch(other)[1] == name:
                yield nest(layer[other].members)


def state_of(checkpoint):
    return checkpoint["model.safetensors"].state


def overlay(layers):
    """The folder as it is listed."""
    merged = {}
    stored = {name for layer in layers for name in layer}
    archives = {name: found[1] for name in stored if (found := ARCHIVE.fullmatch(name))}
    for name in {archives.get(name, name) for name in stored}:
        copies = list(copies_of(name, layers))
        if STEP.fullmatch(name):
            merged[name] = next((each for each in copies if state_of(each)), copies[0])
        elif isinstance(copies[0], dict):
            merged[name] = overlay([each for each in copies if isinstance(each, dict)])
        else:
            merged[name] = copies[0]
    for name, stem in archives.items():
        if not isinstance(merged[stem], dict):
            merged[name] = next(copies_of(name, layers))
    return merged


def complete_steps(run):
    """The weights by step, in ascending order."""
    steps = {int(found[1]): run[name] for name in run if (found := STEP.fullmatch(name))}
    return {step: state_of(steps[step]) for step in sorted(steps) if state_of(steps[step])}


def walk(folder, prefix=""):
    """Every path below the folder, with what it holds."""
    for name, content in sorted(folder.items()):
        yield prefix + name, content
        if isinstance(content, dict):
            yield from walk(content, f"{prefix}{name}/")
