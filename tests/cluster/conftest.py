"""Tests that are costly to set up, each a part of scripts/test that runs only when it is named."""

import pytest

from support.machine import scratch_machine
from support.s3 import s3_server


@pytest.fixture
def machine(tmp_path):
    with scratch_machine(tmp_path / "machine") as machine:
        yield machine


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as server:
        yield server
