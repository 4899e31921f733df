"""What is uploaded to HDFS keeps its local mode, under the umask."""

import functools
import os

import pytest

from support.faults import Canned, Only
from support.runs import save_folder, weights, write
from support.stores import hdfs_store, noise
from support.uploads import Node, all_names

KEY = "fs.permissions.umask-mode"


@pytest.fixture
def node(request, tmp_path):
    return Node(hdfs_store(request.getfixturevalue), tmp_path / "node")


def upload(node, modes):
    """Returns the stored modes of those names."""
    for name in modes:
        if "." in name:
            write(node.local / name, noise(1, 1000))
    for name, mode in modes.items():
        (node.local / name).chmod(int(mode, 8))
    node.mount()
    node.sync()
    return {name: node.store.files.status(name)["permission"] for name in modes}


def test_files_and_folders_keep_their_modes_under_the_cluster_s_022(node):
    modes = {"a": "700", "a/run": "750", "a/run/1.pt": "600", "a/run/2.pt": "440"}
    wide = {"b": "777", "b/1.pt": "666"}
    assert upload(node, modes | wide) == modes | {"b": "755", "b/1.pt": "644"}


def test_the_namenode_s_umask_counts(node):
    told = Canned(200, f"<property><name>{KEY}</name><value>077</value></property>")
    node.store.inject(Only(told, "^/conf"))
    assert upload(node, {"b": "755", "b/1.pt": "644"}) == {"b": "700", "b/1.pt": "600"}


def test_the_client_s_umask_comes_first(node, tmp_path):
    setting = f"<property><name>{KEY}</name><value>007</value></property>"
    conf = write(tmp_path / "conf/core-site.xml", f"<configuration>{setting}</configuration>")
    mount = node.store.mount
    node.store.mount = lambda *args, **_: mount(*args, env={"HADOOP_CONF_DIR": str(conf.parent)})
    assert upload(node, {"b": "777", "b/1.pt": "666"}) == {"b": "770", "b/1.pt": "660"}


def test_a_save_that_is_kept_aside_stays_as_private_as_its_folder(node, request):
    request.addfinalizer(functools.partial(os.umask, os.umask(0o022)))
    tree, files = node.mount(), node.store.files
    (tree / "run/last").mkdir(0o700, parents=True)
    for seed in 1, 2:
        save_folder(node.home / "new", weights(seed))
        for path in (node.home / "new").iterdir():
            write(tree / "run/last" / path.name, path.read_bytes())
        node.sync()
    size = (tree / "run/last/model.safetensors").stat().st_size
    assert files.status("run/last/model.safetensors")["permission"] == "644"
    aside = [files.status(name) for name in all_names(files) if ".ckptfs/" in name]
    assert {each["permission"] for each in aside if each["length"] == size} == {"600"}
