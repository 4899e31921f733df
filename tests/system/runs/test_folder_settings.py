"""ckptfs.conf: how runs are read at and below a folder."""

import pytest

from support.runs import assert_view, assert_view_fails, save, weights, write


def test_settings_hold_below_their_folder_and_add_up(mount_anywhere, run):
    for folder in ["team/a", "team/b", "other"]:
        for step in [1, 2]:
            state = {"model": weights(step), "critic": weights(10 + step), "val_loss": step / 10}
            save(run / folder / f"step_{step}.pt", state)
    write(run / "team/ckptfs.conf", "\ufeffMetric = val_loss:max\r\n")
    write(run / "team/b/ckptfs.conf", "weights-key = critic  # not the model\ntrainable = head\n")
    tree = mount_anywhere(run, "--metric=val_loss:min")
    assert_view(tree / "other/fp32/best", weights(1))
    assert_view(tree / "team/a/fp32/best", weights(2))
    assert_view(tree / "team/b/fp32/best", weights(12))
    assert_view(tree / "team/b/fp32/best/trainable", {"head.weight": weights(12)["head.weight"]})


def test_pattern_is_for_its_folder_alone(mount, run):
    for step in [3, 20]:
        save(run / f"odd/snap{step}of{50 - step}/model.safetensors", weights(step))
        save(run / f"usual/step_{step}.pt", weights(step))
    write(run / "odd/ckptfs.conf", r"pattern = snap\d+of(\d+)")
    tree = mount(run)
    assert_view(tree / "odd/fp32/latest", weights(3))
    assert_view(tree / "usual/fp32/latest", weights(20))


@pytest.mark.parametrize("line", ["writable = yes", "order = size", "pattern = (", "metric"])
def test_bad_file_fails_the_virtual_names_alone(mount, run, line):
    stored = save(run / "team/a/step_1.pt", weights(1))
    write(run / "team/ckptfs.conf", f"# ours\n{line}\n")
    tree = mount(run)
    assert_view_fails(tree, "team/a/fp32/1", "team/ckptfs.conf, line 2")
    assert (tree / "team/a/step_1.pt").read_bytes() == stored.read_bytes()
