"""ckptfs unmount. Other users' mounts are in mount/test_fstab_systemd.py."""

import json

import pytest

from support.commands import NO_MOUNT, on_terminal, refused, report, text
from support.faults import WritesUnavailable
from support.mount import is_mounted, run_ckptfs
from support.runs import save_checkpoint, write
from support.uploads import contents, stored


@pytest.mark.parametrize("command", ["unmount", "umount"])
def test_it_ends_the_daemon(mount, source, tmp_path, command):
    tree = mount(source)
    (tmp_path / "link").symlink_to(tree.path)
    assert text(command, "link/", cwd=tmp_path) == ""
    assert not is_mounted(tree.path)
    assert tree.process.wait(60) == 0


def test_what_is_no_mountpoint_is_refused(mount, run, tmp_path):
    tree = mount(run.parent)
    refused(NO_MOUNT, f"ckptfs unmount {tree.path}", "unmount", tree / "run")
    for path in run, tmp_path / "nowhere":
        refused(NO_MOUNT, "not a ckptfs mount", "unmount", path)
    assert is_mounted(tree.path)


def test_a_busy_mount_stays_unless_forced(mount, source):
    write(source / "file", "text")
    tree = mount(source)
    with (tree / "file").open() as file:
        refused(1, "is busy", "unmount", tree.path)
        assert is_mounted(tree.path)
        assert report("unmount", "--force", tree.path)["unmounted"]
        assert not is_mounted(tree.path)
        assert file.read() == "text"
    assert tree.process.wait(60) == 0


def test_a_dead_mount_is_removed(mount, source, tmp_path):
    tree = mount(source)
    tree.process.kill()
    tree.process.wait()
    (tmp_path / "link").symlink_to(tree.path)
    assert report("unmount", f"{tmp_path}/link/")["was_dead"]
    assert not is_mounted(tree.path)


def test_it_waits_for_the_uploads(s3_node):
    tree = s3_node.mount()
    save_checkpoint(tree / "run", 1)
    assert "unmounted; everything is in" in on_terminal("unmount", tree.path)
    assert stored(s3_node.store) == contents(s3_node.local)
    assert len(stored(s3_node.store)) == 3
    assert tree.process.wait(60) == 0


def test_it_fails_while_an_upload_is_left_and_loses_nothing(s3_node):
    tree = s3_node.mount()
    s3_node.store.proxy.inject(WritesUnavailable())
    save_checkpoint(tree / "run", 1)
    kept = run_ckptfs("unmount", "--timeout=1", tree.path)
    assert (kept.returncode, is_mounted(tree.path)) == (1, True)
    assert "stays mounted" in kept.stderr

    forced = run_ckptfs("unmount", "--timeout=1", "--force", "--json", tree.path)
    assert (forced.returncode, is_mounted(tree.path)) == (1, False)
    assert json.loads(forced.stdout)["uploads"]["pending_count"] > 0

    # The first daemon is still trying, and the second takes over.
    again = s3_node.mount()
    s3_node.store.proxy.inject(None)
    assert report("unmount", again.path)["uploads"]["pending_count"] == 0
    assert stored(s3_node.store) == contents(s3_node.local)
    assert len(stored(s3_node.store)) == 3
