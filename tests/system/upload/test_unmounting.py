"""What becomes of pending uploads when the mount ends."""

import pytest

from support.faults import WritesUnavailable
from support.mount import is_mounted, unmount, wait_until
from support.runs import assert_view, save_checkpoint, weights

ENDS = {
    "unmount": lambda tree: unmount(tree.path),
    "signal": lambda tree: tree.process.terminate(),
    "both": lambda tree: (unmount(tree.path), tree.process.terminate()),
}


def assert_stored(node):
    assert_view(node.store.mount(node.store.files.url()) / "run/latest", weights(1))


def end_in_an_outage(node, how, timeout):
    tree = node.mount(f"--timeout={timeout}")
    (tree / "run").mkdir()
    node.store.inject(WritesUnavailable())
    save_checkpoint(tree / "run", 1)
    ENDS[how](tree)
    wait_until(lambda: not is_mounted(tree.path), 30)
    return tree


def test_a_save_just_before_unmounting_is_stored(node):
    tree = node.mount()
    save_checkpoint(tree / "run", 1)
    unmount(tree.path)
    assert tree.process.wait(60) == 0
    assert_stored(node)


@pytest.mark.parametrize("how", ENDS)
def test_the_daemon_waits_for_the_store(s3_node, how):
    tree = end_in_an_outage(s3_node, how, 600)
    s3_node.store.proxy.reset()
    wait_until(lambda: s3_node.store.proxy.traffic(0).requests >= 2, 60)
    s3_node.store.inject(None)
    assert tree.process.wait(60) == 0
    assert_stored(s3_node)


def test_it_fails_if_an_upload_is_left(s3_node):
    tree = end_in_an_outage(s3_node, "unmount", 1)
    assert tree.process.wait(60) == 1
    assert "run/checkpoint-1" in tree.log()


def test_a_second_signal_stops_it(s3_node):
    tree = end_in_an_outage(s3_node, "signal", 600)
    tree.process.terminate()
    assert tree.process.wait(60) == 1
    s3_node.store.inject(None)
    s3_node.mount()
    s3_node.sync()
    assert_stored(s3_node)


def test_a_new_mount_takes_over(s3_node):
    old = end_in_an_outage(s3_node, "unmount", 600)
    s3_node.mount()
    assert old.process.wait(60) == 1
    assert "takes over" in old.log()
    s3_node.store.inject(None)
    s3_node.sync()
    assert_stored(s3_node)
