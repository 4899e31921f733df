"""Which names are checkpoints, which one is `latest`, and what a run lists."""

import os

import pytest

from support.runs import (
    VIRTUAL,
    assert_absent,
    assert_logged,
    assert_view,
    assert_view_fails,
    index,
    names,
    save,
    save_files,
    save_folder,
    set_time,
    weights,
    write,
)


@pytest.mark.parametrize(
    "name",
    [
        "checkpoint-{}.pth",
        "training-state-{:07}.pt",
        "ckpt_epoch_{}.PTH",
        "step_{}.safetensors",
        "epoch=3-step={}.ckpt",
        "{:06}/model.safetensors",
        "ckpt_epoch_{}/pytorch_model.bin",
        "global_step{}/model.pt",
    ],
)
def test_steps_compare_as_numbers(mount, run, name):
    for step in 100, 9, 10:
        save(run / name.format(step), weights(step))
    tree = mount(run)
    assert os.readlink(tree / "latest") == name.format(100).split("/")[0]
    assert os.readlink(tree / "avg/last-3") == "9+10+100"


def test_step_counts_before_epoch(mount, run):
    save(run / "epoch=9-step=100.ckpt", weights(1))
    save(run / "epoch=0-step=200.ckpt", weights(2))
    assert os.readlink(mount(run) / "latest") == "epoch=0-step=200.ckpt"


def test_newer_of_two_with_one_step_counts(mount, run):
    set_time(save(run / "epoch=0-step=5.ckpt", weights(1)), 1_000)
    set_time(save(run / "epoch=0-step=5-v1.ckpt", weights(2)), 2_000)
    tree = mount(run)
    assert os.readlink(tree / "latest") == "epoch=0-step=5-v1.ckpt"
    assert_view(tree / "fp32/5", weights(2))
    assert_absent(tree / "avg/last-2")


def test_family_that_can_resume_training_is_the_run(mount, run):
    save_files(run, [1, 2], "training-state-{:07}.pt")
    for step in 1, 2, 3:
        save(run / f"network-snapshot-{step:07}.pt", weights(step))
    assert os.readlink(mount(run) / "latest") == "training-state-0000002.pt"


@pytest.mark.parametrize(
    "name",
    [
        "model-0000{}-of-00002.safetensors",
        "rng_state_{}.pth",
        "zero_pp_rank_{}_mp_rank_00_optim_states.pt",
        "version_{}/checkpoints/epoch=0-step=1.ckpt",
        "seed_{}/checkpoint-1.pth",
        "481516{}/checkpoint-1.pth",
    ],
)
def test_parts_and_folders_of_runs_are_not_checkpoints(mount, source, name):
    for number in 1, 2:
        save(source / name.format(number), weights(number))
    tree = mount(source)
    assert names(tree.path) == names(source)
    assert_absent(tree / "@latest")


def test_run_inside_a_numbered_folder(mount_anywhere, source):
    save_files(source / "4815162/seed_42", [1, 2])
    assert os.readlink(mount_anywhere(source) / "4815162/seed_42/latest") == "checkpoint-2.pth"


def test_contents_of_a_checkpoint_stay_as_stored(mount_anywhere, run):
    save_folder(run / "checkpoint-500", weights(1))
    save(run / "checkpoint-500/global_step500/model.pt", weights(1))
    folder = mount_anywhere(run) / "checkpoint-500"
    assert names(folder) == names(run / "checkpoint-500")
    assert_absent(folder / "@latest")


def test_ambiguous_weights_are_named_by_their_paths_in_a_checkpoint_of_two_sources(mount, tmp_path):
    first, second = tmp_path / ("long" * 40), tmp_path / "s"
    first.mkdir()
    for name in "left", "right":
        save(second / f"checkpoint-1/model/{name}.pt", weights(1))
    tree = mount("--writable", f"--state-dir={tmp_path / 'state'}", first, second)
    (tree / "checkpoint-1/notes.txt").write_text("added")
    assert_view_fails(tree, "@fp32/1", "(model/left.pt, model/right.pt)")


def test_pattern_replaces_the_built_in_ones(mount, run):
    save_files(run, [2, 11], "v{}-of-7.pt")
    save_files(run, [50])
    save_files(run, [60], "old-v{}-of-7.pt")
    assert os.readlink(mount(r"--pattern=v(\d+)-of-7\.pt", run) / "latest") == "v11-of-7.pt"


def test_run_that_was_rolled_back(mount, run):
    save_files(run, [1, 2, 3])
    for step, seconds in {1: 1_000, 3: 2_000, 2: 3_000}.items():
        set_time(run / f"checkpoint-{step}.pth", seconds)
    by_step = mount(run)
    assert os.readlink(by_step / "latest") == "checkpoint-3.pth"
    assert index(by_step.path)["warnings"]
    assert_logged(by_step, "checkpoint-2.pth")
    assert os.readlink(mount("--order=mtime", run) / "latest") == "checkpoint-2.pth"


@pytest.mark.parametrize("name", ["last.pth", "latest.pt", "checkpoint_last.pt"])
@pytest.mark.parametrize(("epoch", "wins"), [(1, False), (2, False), (3, True)])
def test_last_file_takes_part_with_the_step_inside_it(mount, run, name, epoch, wins):
    save_files(run, [1, 2], "ckpt_epoch_{}.pth")
    save_files(run, [epoch], name)
    tree = mount(run)
    assert os.readlink(tree / "latest") == (name if wins else "ckpt_epoch_2.pth")
    assert os.readlink(tree / "avg/all") == "1+2"


@pytest.mark.parametrize(
    ("numbered", "latest"),
    [("epoch=5-step=500.ckpt", "last.ckpt"), ("epoch=5.ckpt", "epoch=5.ckpt")],
)
def test_last_file_is_compared_in_what_the_names_count(mount, run, numbered, latest):
    save(run / numbered, {"state_dict": weights(1), "epoch": 5, "global_step": 500})
    save(run / "last.ckpt", {"state_dict": weights(2), "epoch": 5, "global_step": 550})
    assert os.readlink(mount(run) / "latest") == latest


def test_with_no_numbered_checkpoint_the_newest_wins(mount, run):
    set_time(save(run / "last.pt", weights(1)), 1_000)
    set_time(save(run / "best.pt", weights(2)), 2_000)
    assert os.readlink(mount(run) / "latest") == "best.pt"


def test_every_virtual_name_answers_with_an_at_sign(mount_anywhere, run):
    save_files(run, [1, 2])
    tree = mount_anywhere(run)
    assert names(tree.path) == names(run) | VIRTUAL
    assert os.readlink(tree / "@latest") == "checkpoint-2.pth"
    for view in "fp32", "weights", "avg":
        assert names(tree / f"@{view}") == names(tree / view)


def test_stored_name_wins(mount_anywhere, run):
    save_files(run, [1, 2])
    write(run / "latest", "global_step2")
    write(run / "weights/notes.txt")
    tree = mount_anywhere(run)
    assert names(tree.path) == names(run) | {"@latest", "@weights", "fp32", "avg"}
    assert (tree / "latest").read_text() == "global_step2"
    assert names(tree / "weights") == {"notes.txt"}
    assert os.readlink(tree / "@latest") == "checkpoint-2.pth"
    assert_view(tree / "@weights/latest", weights(2))


def test_stored_name_wins_over_an_at_spelling(mount, run):
    save_files(run, [1, 2])
    write(run / "@index.json", "not JSON")
    write(run / "@fp32/notes.txt")
    tree = mount(run)
    assert names(tree.path) == names(run) | VIRTUAL
    assert (tree / "@index.json").read_text() == "not JSON"
    assert names(tree / "@fp32") == {"notes.txt"}
    assert_view(tree / "fp32/latest", weights(2))


def test_hidden_views_still_work(mount, run):
    save_files(run, [1, 2])
    tree = mount("--hide-views", run)
    assert names(tree.path) == names(run)
    assert_view(tree / "fp32/latest", weights(2))
