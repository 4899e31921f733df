"""Uploads, --keep-local and removals go by the pattern and order of a ckptfs.conf."""

import shutil

import pytest

from support.mount import wait_until
from support.runs import assert_view, names, save_files, save_folder, set_time, weights, write
from support.uploads import stored_names

PATTERN = r"pattern = [a-z]+\.(\d+)\.snap"


@pytest.mark.parametrize("where", ["store", "mount"])
def test_a_pattern_makes_checkpoints_of_folders(s3_node, where):
    files = s3_node.store.files
    if where == "store":
        files.put("odd/ckptfs.conf", PATTERN.encode())
    tree = s3_node.mount("--upload-format=tar")
    if where == "mount":
        write(tree / "odd/ckptfs.conf", PATTERN)
    for folder in "odd/run/ash.1.snap", "odd/run/elm.2.snap":
        save_folder(tree / folder, weights(1))
    s3_node.sync()
    want = {"odd/ckptfs.conf", "odd/run/ash.1.snap.tar", "odd/run/elm.2.snap.tar"}
    assert stored_names(files) == want
    shutil.rmtree(tree / "odd/run/ash.1.snap")
    s3_node.sync()
    assert "ash.1.snap" in names(s3_node.store.mount(files.url()) / "odd/run"), "only rotated"

    # The next mount knows it before anything is looked up.
    tree.stop()
    tree = s3_node.mount("--upload-format=tar", "--keep-local=0")
    wait_until(lambda: not (s3_node.local / "odd/run/elm.2.snap").exists(), 60)
    s3_node.sync()
    assert stored_names(files) == want
    assert_view(tree / "odd/run/@fp32/latest", weights(1))


def test_keep_local_goes_by_the_order_of_each_run(s3_node):
    s3_node.store.files.put("restarted/ckptfs.conf", b"order = mtime")
    tree = s3_node.mount()
    for run in "restarted", "usual":
        save_files(tree / run, [9, 1])
        set_time(tree / run / "checkpoint-9.pth", 1_700_000_000)
    s3_node.sync()
    tree.stop()
    s3_node.mount("--keep-local=1")
    want = {"restarted": {"checkpoint-1.pth"}, "usual": {"checkpoint-9.pth"}}
    wait_until(lambda: {run: names(s3_node.local / run) for run in want} == want, 60)
