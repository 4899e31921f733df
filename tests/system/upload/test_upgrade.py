"""A cache, hidden names, pending uploads and a bucket that version 0.1.0 wrote open whole."""

import json

import pytest

from support import upgrade
from support.mount import run_ckptfs
from support.runs import assert_absent, names
from support.uploads import contents

STEPS = {f"checkpoint-{step}" for step in (1, 2, 3, 4)}


@pytest.fixture
def home(s3, tmp_path):
    bucket = s3.bucket(upgrade.BUCKET)
    for key in bucket.keys():  # noqa: SIM118
        bucket.delete(key)
    upgrade.restore(upgrade.SAMPLES / "0.1.0.tar.gz", tmp_path / "home", bucket)
    return tmp_path / "home"


def test_cache_and_bucket(mount, proxy, home):
    env = upgrade.environment(proxy)
    tree = mount(upgrade.ENDPOINT, "--hide-views", upgrade.URL, env=env, cache=home / "cache")
    for folder in "run/checkpoint-1", "packed/checkpoint-1":
        assert contents(tree / folder) == contents(home / "saved" / folder)
    assert not [each for each in proxy.traffic().exchanges if "?" not in each.request.target]
    assert contents(tree / "run/checkpoint-2") == contents(home / "saved/run/checkpoint-2")
    assert (tree / "run/latest").resolve().name == "checkpoint-2"


def test_hidden_names_and_pending_uploads(mount, proxy, home):
    env = upgrade.environment(proxy)
    tree = mount(*upgrade.node_options(home), home / "local", upgrade.URL, env=env)
    assert_absent(tree / "run/checkpoint-2")
    upgrade.sync(tree)
    assert names(tree / "run") == STEPS - {"checkpoint-2"} | {"last.ckpt", "params.yaml"}

    other = mount(upgrade.ENDPOINT, "--hide-views", upgrade.URL, env=env)
    assert contents(other.path) == contents(home / "saved")
    hidden = json.loads(run_ckptfs("unhide", "--json", tree.path).stdout)["hidden"]
    assert [each["path"] for each in hidden] == ["run/checkpoint-2"]
    assert contents(tree / "run") == contents(home / "saved/run")
