"""What training scripts do to find a checkpoint works unchanged on a mount."""

import argparse
import glob
import os
import re

import torch
import yaml

from support.files import into_tar
from support.runs import assert_view, save, save_files, save_folder, set_time, weights, write
from support.tensors import adam, assert_same, mean


def test_glob_for_the_highest_number_and_resume(mount_anywhere, run):
    for epoch in 8, 9, 10:
        state = weights(epoch)
        args = argparse.Namespace(lr=0.1, epoch=epoch)
        save(
            run / f"checkpoint-{epoch}.pth",
            {"model": state, "optimizer": adam(state), "args": args},
        )
    output_dir = mount_anywhere(run).path

    found = glob.glob(os.path.join(output_dir, "checkpoint-*.pth"))
    highest = max(int(path.split("-")[-1].split(".")[0]) for path in found)
    checkpoint = torch.load(output_dir / f"checkpoint-{highest}.pth", weights_only=False)

    assert_same(checkpoint["model"], weights(10))
    assert_same(checkpoint["optimizer"]["state"][0], adam(weights(10))["state"][0])
    assert checkpoint["args"] == argparse.Namespace(lr=0.1, epoch=10)


def test_newest_by_mtime(mount, run):
    save_files(run, [1, 2, 3], "ckpt_epoch_{}.pth")
    for epoch, seconds in {1: 1_000, 2: 3_000, 3: 2_000}.items():
        set_time(run / f"ckpt_epoch_{epoch}.pth", seconds)
    output_dir = mount(run).path

    found = [output_dir / name for name in os.listdir(output_dir) if name.endswith("pth")]

    assert_same(torch.load(max(found, key=os.path.getmtime))["model"], weights(2))


def test_scandir_with_a_regular_expression(mount_anywhere, run):
    save_files(run, [1024, 2048], "training-state-{:07}.pt")
    output_dir = mount_anywhere(run).path

    found = {
        int(match[1]): entry.path
        for entry in os.scandir(output_dir)
        if entry.is_file() and (match := re.fullmatch(r"training-state-(\d+).pt", entry.name))
    }

    assert sorted(found) == [1024, 2048]
    assert_same(torch.load(found[2048])["model"], weights(2048))


def test_last_name_of_a_sorted_listing(mount_anywhere, run):
    save_folder(run / "000100", weights(100))
    into_tar(save_folder(run / "000200", weights(200)))
    output_dir = mount_anywhere(run, "--hide-views").path

    step = int(sorted(os.listdir(output_dir))[-1])

    assert_view(output_dir / f"{step:06}", weights(200))


def test_best_k_replaces_averaging_the_top_of_the_yaml(mount_anywhere, run):
    scores = {}
    for epoch, score in enumerate([0.61, 0.74, 0.58, 0.79, 0.7]):
        path = save(run / f"epoch={epoch}.ckpt", {"state_dict": weights(epoch)})
        scores[f"/elsewhere/{path.name}"] = score
    write(run / "best_k_models.yaml", yaml.safe_dump(scores))
    output_dir = mount_anywhere(run, "--metric=:max").path

    recorded = yaml.safe_load((output_dir / "best_k_models.yaml").read_text())
    top = sorted(sorted(recorded, key=recorded.get)[-3:])
    states = [torch.load(output_dir / os.path.basename(path))["state_dict"] for path in top]

    assert_same(torch.load(output_dir / "avg/best-3/checkpoint.pt")["state_dict"], mean(states))
