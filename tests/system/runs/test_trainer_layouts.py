"""Each trainer's layout, written by hand in its image. test_frameworks.py runs the real ones."""

import json
import os
import zipfile

import pytest
import torch

from support.runs import (
    assert_absent,
    assert_view,
    assert_view_fails,
    index,
    names,
    save,
    save_folder,
    weights,
    write,
)
from support.tensors import adam, mean


def links(tree, *wanted):
    return tuple(os.readlink(tree / f"@{name}") for name in wanted)


def save_distributed(folder, state):
    import torch.distributed.checkpoint as dcp

    with pytest.warns(UserWarning, match="single process"):
        dcp.save(state, checkpoint_id=folder)


def test_hf_trainer_staging_folder(mount, run):
    save_folder(run / "checkpoint-500", weights(1))
    save_folder(run / "tmp-checkpoint-1000", weights(2))
    assert links(mount(run), "latest") == ("checkpoint-500",)


def test_accelerate_writes_its_random_states_last(mount, run):
    for number in 9, 10, 11:
        save(run / f"checkpoint_{number}/model.safetensors", weights(number))
        save(run / f"checkpoint_{number}/model_1.safetensors", weights(0))
        save(run / f"checkpoint_{number}/optimizer.bin", adam(weights(number)))
        if number < 11:
            save(run / f"checkpoint_{number}/random_states_0.pkl", {"step": number})
    assert_view(mount(run) / "weights/latest", weights(10))


def test_timm(mount, run):
    def state(epoch, metric):
        ema = weights(epoch + 10)
        fields = {"epoch": epoch, "arch": "resnet18", "version": 2, "metric": metric}
        return {**fields, "state_dict": weights(epoch), "state_dict_ema": ema}

    for epoch, metric in {1: 70.0, 2: 75.0, 3: 72.0}.items():
        save(run / f"checkpoint-{epoch}.pth.tar", state(epoch, metric))
    save(run / "last.pth.tar", state(4, 60.0))
    save(run / "tmp.pth.tar", state(5, 90.0))
    write(run / "args.yaml", "eval_metric: top1\n")
    tree = mount(run)
    assert links(tree, "latest", "best", "avg/best-2") == (
        "last.pth.tar",
        "checkpoint-2.pth.tar",
        "2+3",
    )
    assert_view(tree / "fp32/best/ema", weights(12))

    write(run / "args.yaml", "eval_metric: loss\n")
    assert links(mount(run), "avg/best-2") == ("1+last.pth.tar",)


def test_fairseq(mount, run):
    """`val_loss` holds whichever metric was chosen, so the recorded direction must win."""
    for epoch, bleu in {1: 20.0, 2: 27.0, 3: 25.0}.items():
        choice = {"best_checkpoint_metric": "bleu", "maximize_best_checkpoint_metric": True}
        state = {
            "cfg": {"checkpoint": choice},
            "model": weights(epoch),
            "optimizer_history": [{"num_updates": epoch * 100}],
            "extra_state": {"val_loss": bleu, "ema": weights(epoch + 10)},
        }
        save(run / f"checkpoint{epoch}.pt", state)
    save(run / "checkpoint_last.pt", state)
    save(run / "checkpoint4.pt.tmp", state)
    tree = mount(run)
    assert links(tree, "latest", "best") == ("checkpoint3.pt", "checkpoint2.pt")
    assert_view(tree / "fp32/latest", weights(3))
    assert_view(tree / "fp32/latest/ema", weights(13))


def test_fairseq_counts_updates(mount, run):
    for name in "checkpoint_1_900.pt", "checkpoint_2_1000.pt", "checkpoint_2_1100.pt":
        save(run / name, {"model": weights(1)})
    assert links(mount(run), "avg/all") == ("900+1000+1100",)


def test_mmengine_swaps_the_ema_and_the_raw_weights(mount, run):
    best = "best_accuracy_top1_epoch_2.pth"
    for epoch in 1, 2, 3:
        raw = {f"module.{name}": tensor for name, tensor in weights(epoch).items()}
        info = {"best_score": 80.0, "best_ckpt": f"/elsewhere/{best}"} if epoch > 1 else {}
        state = {
            "meta": {"epoch": epoch, "iter": epoch * 100},
            "state_dict": weights(epoch + 10),
            "ema_state_dict": {"steps": torch.tensor(epoch), **raw},
            "message_hub": {"runtime_info": info},
        }
        save(run / f"epoch_{epoch}.pth", {**state, "optimizer": adam(weights(epoch))})
        if epoch == 2:
            save(run / best, state)
    write(run / "last_checkpoint", "/elsewhere/epoch_3.pth")
    tree = mount(run)
    assert links(tree, "latest", "avg/all") == ("epoch_3.pth", "1+2+3")
    assert_view(tree / "fp32/latest/ema", weights(13))
    assert_view(tree / "fp32/best/ema", weights(12))
    assert_view(tree / "fp32/latest", weights(3))


def test_detectron2(mount, run):
    """model_final.pth has no step in its name, and takes part by the one that it records."""
    iterations = {"0004999": 4999, "0009999": 9999, "best": 4999, "final": 11999}
    for name, iteration in iterations.items():
        save(run / f"model_{name}.pth", {"model": weights(iteration), "iteration": iteration})
    write(run / "last_checkpoint", "model_best.pth")
    tree = mount(run)
    assert links(tree, "latest", "best") == ("model_final.pth", "model_best.pth")
    assert_view(tree / "avg/all", mean([weights(4999), weights(9999)]))


@pytest.mark.parametrize("ema_active", [False, True])
def test_composer(mount, run, ema_active):
    for epoch, batch in (1, 900), (1, 1000):
        raw, ema = weights(batch), weights(batch + 1)
        active, other = (ema, raw) if ema_active else (raw, ema)
        buffers = {"norm.count": other.pop("norm.count")}
        copy = {"named_parameters_dict": other, "named_buffers_dict": buffers}
        algorithm = {"ema_weights_active": ema_active, "ema_model": copy}
        state = {
            "model": active,
            "algorithms": [("EMA", algorithm)],
            "timestamp": {"Timestamp": {"epoch": epoch, "batch": batch}},
        }
        save(run / f"ep{epoch}-ba{batch}-rank0.pt", {"state": state, "rng": []})
    os.symlink("ep1-ba1000-rank0.pt", run / "latest-rank0.pt")
    tree = mount(run)
    assert links(tree, "latest", "avg/all") == ("ep1-ba1000-rank0.pt", "900+1000")
    assert_view(tree / "fp32/latest", weights(1000))
    assert_view(tree / "fp32/latest/ema", weights(1001))


def test_nemo(mount, run):
    stems = [f"asr--val_loss={loss:.4f}-epoch={n}" for n, loss in enumerate([0.3, 0.2, 0.25, 0.1])]
    for epoch, stem in enumerate(stems):
        save(run / f"{stem}.ckpt", {"state_dict": weights(epoch), "epoch": epoch})
        save(run / f"{stem}-EMA.ckpt", {"state_dict": weights(epoch + 10), "epoch": epoch})
    write(run / f"{stems[3]}-unfinished")
    tree = mount(run)
    assert links(tree, "latest", "best") == (f"{stems[2]}.ckpt", f"{stems[1]}.ckpt")
    assert_view(tree / "fp32/best", weights(1))
    assert_view(tree / "fp32/best/ema", weights(11))


def test_nanogpt(mount, run):
    compiled = {f"_orig_mod.{name}": tensor for name, tensor in weights(1).items()}
    fields = {"iter_num": 2000, "best_val_loss": torch.tensor(1.5), "model_args": {"n_layer": 2}}
    save(run / "ckpt.pt", {"model": compiled, "optimizer": adam(compiled), **fields})
    tree = mount(run)
    assert links(tree, "latest") == ("ckpt.pt",)
    assert_view(tree / "weights/latest/unwrapped", weights(1))


@pytest.mark.parametrize("name", ["style_v2-{:06}", "style_v2-step{:08}"])
def test_kohya(mount, run, name):
    for number in 9, 10:
        save(run / f"{name.format(number)}.safetensors", weights(number))
    assert_view(mount(run) / "avg/9+10", mean([weights(9), weights(10)]))


def test_diffusers(mount, run):
    for step in 500, 1000:
        folder = run / f"checkpoint-{step}"
        for part, seed in {"unet": step, "unet_ema": step + 1}.items():
            save(folder / part / "diffusion_pytorch_model.safetensors", weights(seed))
            write(folder / part / "config.json", json.dumps({"_class_name": "UNet2DModel"}))
        save(folder / "optimizer.bin", adam(weights(step)))
        save(folder / "random_states_0.pkl", {"step": step})
    tree = mount(run)
    assert_view(tree / "fp32/latest", weights(1000))
    assert_view(tree / "avg/all/ema", mean([weights(501), weights(1001)]))
    assert "config.json" in names(tree / "fp32/latest")


def test_megatron_tensor_parallel(mount, run):
    for step, ranks in {1000: 2, 2000: 2, 3000: 1}.items():
        for rank in range(ranks):
            path = run / f"iter_{step:07}/mp_rank_{rank:02}/model_optim_rng.pt"
            save(path, {"model": weights(rank), "iteration": step})
    write(run / "latest_checkpointed_iteration.txt", "2000")
    tree = mount(run)
    assert links(tree, "latest") == ("iter_0002000",)
    assert_view_fails(tree, "fp32/2000", "parallel")


def test_torchtitan(mount, run):
    for step in 500, 1000, 1500:
        save_distributed(run / f"step-{step}", weights(step))
    (run / "step-1500/.metadata").unlink()
    assert links(mount(run), "latest") == ("step-1000",)


def test_verl(mount, run):
    for step in 90, 100, 110:
        folder = run / f"global_step_{step}"
        for rank in 0, 1:
            save(folder / f"actor/model_world_size_2_rank_{rank}.pt", weights(rank))
            save(folder / f"actor/optim_world_size_2_rank_{rank}.pt", adam(weights(rank)))
        if step < 110:
            save(folder / "data.pt", {"position": step})
    write(run / "latest_checkpointed_iteration.txt", "100")
    tree = mount(run)
    assert links(tree, "latest") == ("global_step_100",)
    assert_view_fails(tree, "fp32/100", "global_step_100")


def test_orbax(mount, run):
    for name in "900", "1000", "1100.orbax-checkpoint-tmp-0":
        write(run / name / "_CHECKPOINT_METADATA", json.dumps({"commit_timestamp_nsecs": 1}))
        write(run / name / "default/_METADATA", "{}")
        write(run / name / "default/manifest.ocdbt", b"\x0c\xdb\x3a\x2a")
    tree = mount(run)
    assert links(tree, "latest") == ("1000",)
    assert_view_fails(tree, "fp32/1000", "Orbax")


def test_keras(mount, run):
    for name in "09-0.31.keras", "10-0.25.keras", "11-0.27.keras":
        with zipfile.ZipFile(run / name, "w") as archive:
            archive.writestr("metadata.json", json.dumps({"keras_version": "3.0.0"}))
            archive.writestr("config.json", "{}")
            archive.writestr("model.weights.h5", b"\x89HDF\r\n\x1a\n")
    os.truncate(run / "11-0.27.keras", 100)
    tree = mount(run)
    assert links(tree, "latest") == ("10-0.25.keras",)
    assert_absent(tree / "best")
    assert_view_fails(tree, "fp32/10", "10-0.25.keras", "copy the file again")


@pytest.mark.parametrize("last_epoch", [12, -1], ids=["training", "finished"])
def test_ultralytics(mount, run, last_epoch):
    for name, epoch in {"epoch10.pt": 10, "best.pt": 11, "last.pt": last_epoch}.items():
        module = torch.nn.Linear(2, 2).half()
        save(run / name, {"epoch": epoch, "model": None, "ema": module, "train_args": {}})
    described = index(mount(run).path)
    assert (described["latest"], described["best"]) == ("last.pt", "best.pt")
