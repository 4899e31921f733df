"""Fixtures for several nodes that share a store."""

import pytest

from support.uploads import Node


@pytest.fixture
def nodes(store, tmp_path):
    """nodes(count) mounts that many new nodes, which see each change at once."""
    made = []

    def mount(count, *options):
        for _ in range(count):
            made.append(Node(store, tmp_path / f"node{len(made)}"))
            made[-1].mount("--refresh=0", *options)
        return made[-count:]

    return mount


@pytest.fixture
def reader(store):
    return store.mount("--refresh=0", f"{store.files.url()}/")
