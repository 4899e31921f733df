"""Megatron-Core, verl and zstd: runs that the real libraries wrote, with their loaders' answers.

The runs are those of tests/fixtures/parallel.tar.xz, unless `scripts/test parallel` writes them.
"""

import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
import transformers

from support import ROOT
from support.megatron_models import IDS, LLAMA, MEGATRON_JOBS, config_of
from support.runs import assert_absent, assert_view, assert_view_fails, cut, names, save, write
from support.shard_models import run_jobs
from support.tensors import assert_same, cast, load, mean

VERL_JOBS = ["fsdp1", "fsdp2", "hsdp_by_columns", "sharded_tensors"]


def write_afresh(folder, packages):
    """Leaves the archive beside the packages, from where it can replace the stored one."""
    run_jobs(folder, *MEGATRON_JOBS, "misplaced", program="megatron_jobs", packages=packages)
    run_jobs(folder, *VERL_JOBS, "zstd", program="verl_jobs", packages=packages)
    with tarfile.open(Path(packages, "parallel.tar.xz"), "w:xz") as archive:
        for job in *MEGATRON_JOBS, "misplaced", *VERL_JOBS, "zstd":
            archive.add(
                folder / job, job, filter=lambda info: info.replace(uname="", gname="", deep=False)
            )


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Has a folder for each job. Tests copy what they change."""
    folder = tmp_path_factory.mktemp("jobs")
    if packages := os.environ.get("CKPTFS_PARALLEL"):
        write_afresh(folder, packages)
    else:
        shutil.unpack_archive(ROOT / "tests/fixtures/parallel.tar.xz", folder, filter="data")
    yield folder
    shutil.rmtree(folder)


def answer(job, step=2):
    return torch.load(job / f"{step}.pt")


def exact(job, step=2):
    saved = answer(job, step)
    return cast(saved["weights"], torch.float32) | saved["masters"]


def description(view):
    return json.loads((view / "view.json").read_text())


def copy_step(jobs, job, target):
    return shutil.copytree(jobs / job / "run/iter_0000002", target)


@pytest.mark.parametrize("job", MEGATRON_JOBS)
def test_megatron(mount_anywhere, jobs, job):
    tree, saved = mount_anywhere(jobs / job / "run"), answer(jobs / job)
    assert_view(tree / "weights/latest", saved["weights"])
    assert_view(tree / "fp32/latest", exact(jobs / job))
    assert_view(tree / "avg/last-2", mean([exact(jobs / job, 1), exact(jobs / job)]))
    has_masters = MEGATRON_JOBS[job][3] != "dp_reshardable"
    assert bool(saved["masters"]) == has_masters
    assert description(tree / "fp32/latest")["inputs"][0]["masters"] == has_masters
    whole = torch.load(tree / "fp32/latest/checkpoint.pt", weights_only=False)
    assert_same(whole["model"], exact(jobs / job))
    assert (whole["iteration"], whole["args"].num_layers) == (2, 2) and "optimizer" not in whole


def test_masters_that_do_not_round_to_the_weights_are_not_used(mount, jobs):
    tree, saved = mount(jobs / "misplaced/run"), answer(jobs / "misplaced")
    assert any(
        not t.bfloat16().equal(saved["weights"][name]) for name, t in saved["masters"].items()
    )
    assert_view(tree / "fp32/latest", cast(saved["weights"], torch.float32))
    assert not description(tree / "fp32/latest")["inputs"][0]["masters"]


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize("file", [".metadata", "metadata.json", "__3_0.distcp"])
def test_megatron_with_a_file_amiss(mount, jobs, source, file, fault):
    run = shutil.copytree(jobs / "llama/run", source / "copy")
    fault(run / "iter_0000002" / file)
    tree = mount(run)
    assert (tree / "latest").resolve().name == "iter_0000001"
    assert_view_fails(tree, "fp32/2", file)


def test_metadata_that_ends_within_the_plans_is_incomplete(mount, jobs, run):
    file = copy_step(jobs, "llama", run / "iter_0000002") / ".metadata"
    cut(file, file.read_bytes().index(b"all_local_plans") + 100)
    assert_absent(mount(run) / "latest")


def assert_logits(view, job):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        view, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(report.values()), report
    torch.testing.assert_close(model(IDS).logits, answer(job)["logits"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("job", MEGATRON_JOBS)
def test_transformers_gives_megatrons_logits(mount, jobs, source, job):
    shutil.copytree(jobs / job / "run", source / "run")
    config_of(job).save_pretrained(source / "base")
    write(source / "base/tokenizer.json", "{}")
    save(source / "base/model.safetensors", {"other": torch.ones(1)})
    view = mount("--base=base", source) / "run/weights/latest/hf"
    assert_logits(view, jobs / job)
    own = {"model.safetensors", "checkpoint.pt", "view.json"}
    assert names(view) == own | {"config.json", "tokenizer.json"}


def test_hf_without_a_config_and_with_other_modifiers(mount, jobs):
    tree = mount(jobs / "llama/run")
    steps = [load(tree / f"fp32/{step}/hf/model.safetensors") for step in (1, 2)]
    assert steps[1]["lm_head.weight"].equal(exact(jobs / "llama")["output_layer.weight"][:21])
    assert_absent(tree / "fp32/2/hf/config.json")
    assert_view(tree / "weights/2/hf", cast(steps[1], torch.bfloat16))
    assert_view(tree / "avg/last-2/bf16/hf", cast(mean(steps), torch.bfloat16))
    assert_same(torch.load(tree / "fp32/2/hf/checkpoint.pt"), steps[1])


def test_hf_is_only_for_megatron(mount, jobs):
    assert_absent(mount(jobs / "fsdp2/run") / "fp32/latest/hf")


@pytest.mark.parametrize("folder", ["actor", "actor/model"])
def test_megatron_as_verl_nests_it(mount, jobs, run, folder):
    step = run / "global_step_2"
    copy_step(jobs, "llama", step / folder / "dist_ckpt")
    copy_step(jobs, "qwen2", step / folder.replace("actor", "critic") / "dist_ckpt")
    copy_step(jobs, "qwen2", step / "actor/optimizer/dist_ckpt")
    config_of("llama").save_pretrained(step / folder / "huggingface")
    tree = mount(run)
    assert_view(tree / "fp32/latest", exact(jobs / "llama"))
    assert_absent(tree / "fp32/latest/config.json")
    assert_logits(tree / "weights/latest/hf", jobs / "llama")


def nemo_checkpoint(jobs, run, text):
    folder = run / "tiny--val_loss=1.0-step=2-consumed_samples=16.0"
    copy_step(jobs, "llama", folder / "weights")
    write(folder / "context/model.yaml", f"_target_: Model\r\nconfig:\r\n{text}\r\ntokenizer: {{}}")
    return folder


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  rotary_interleaved: True", "rotary_interleaved = True"),
        ("  window_size:\n  - 4\n  - 0", "window_size"),
        ("  activation_func:\n    _target_: torch.nn.functional.gelu", "activation_func"),
        ("  layernorm_zero_centered_gamma: true", "layernorm_zero_centered_gamma"),
        ("  kv_channels: 2", "kv_channels"),
        ("  vocab_size: 25", "vocab_size"),
        ("  a: [", "not valid YAML"),
    ],
)
def test_a_setting_that_hf_does_not_cover(mount, jobs, run, text, words):
    nemo_checkpoint(jobs, run, text)
    tree = mount(run)
    assert_view(tree / "fp32/latest", exact(jobs / "llama"))
    assert_view_fails(tree, "fp32/latest/hf", words)


def test_nemos_settings_that_are_covered(mount, jobs, run):
    text = "  window_size: null\n  activation_func:\n    _target_: torch.nn.functional.silu\n"
    nemo_checkpoint(jobs, run, text + f"  vocab_size: 23\n  kv_channels: {LLAMA['kv_channels']}")
    assert load(mount(run) / "fp32/latest/hf/model.safetensors")["lm_head.weight"].shape == (23, 8)


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("llama", {"num_hidden_layers": 3}, "num_hidden_layers = 3"),
        ("llama", {"num_key_value_heads": 4}, "num_key_value_heads"),
        ("llama", {"intermediate_size": 6}, "intermediate_size"),
        ("llama", {"tie_word_embeddings": True}, "tie_word_embeddings"),
        ("llama", {"rms_norm_eps": 1e-6}, "rms_norm_eps"),
        ("llama", {"rope_theta": 5e5}, "rope_theta"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "rope_type = linear"),
        ("qwen2", {}, "q_proj.bias"),
        ("qwen3", {}, "q_norm"),
    ],
)
def test_the_config_of_another_model_is_refused(mount, jobs, run, family, change, words):
    config_of(family, **change).save_pretrained(copy_step(jobs, "llama", run / "iter_0000002"))
    assert_view_fails(mount(run), "fp32/latest/hf", words)


@pytest.mark.parametrize("job", VERL_JOBS)
def test_verl(mount_anywhere, jobs, job):
    tree, want = mount_anywhere(jobs / job / "run"), answer(jobs / job)
    assert_view(tree / "weights/latest", want)
    assert_view(tree / "avg/last-2", mean([answer(jobs / job, 1), want]))
    model = transformers.AutoModelForCausalLM.from_pretrained(tree / "fp32/latest")
    assert_same(model.state_dict(), cast(want, torch.float32))


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize(
    "file",
    [
        "actor/model_world_size_3_rank_0.pt",
        "actor/optim_world_size_3_rank_2.pt",
        "critic/model_world_size_2_rank_1.pt",
    ],
)
def test_verl_with_a_file_amiss(mount, jobs, source, file, fault):
    run = shutil.copytree(jobs / "fsdp2/run", source / "copy")
    for step in "global_step_1", "global_step_2":
        shutil.copytree(jobs / "fsdp1/run" / step / "actor", run / step / "critic")
    fault(run / "global_step_2" / file)
    tree = mount(run)
    assert_view(tree / "fp32/latest", answer(jobs / "fsdp2", 1))
    assert_view_fails(tree, "fp32/2", *file.split("/"))


def test_a_critic_alone_is_not_the_model(mount, jobs, source):
    run = shutil.copytree(jobs / "fsdp2/run", source / "copy")
    critic = (run / "global_step_1/actor").rename(run / "global_step_1/critic")
    save(critic / "huggingface/model.safetensors", {"value.weight": torch.ones(2)})
    tree = mount(run)
    assert_absent(tree / "avg/last-2")
    assert_view_fails(tree, "fp32/1", "no weights")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(b"\nShard\n", b"\nOther\n", "placement other than"), (b"k_proj", b"x_proj", "other tensors")],
)
def test_ranks_that_do_not_fit_are_refused(mount, jobs, source, old, new, words):
    run = shutil.copytree(jobs / "fsdp2/run", source / "copy")
    file = run / "global_step_2/actor/model_world_size_3_rank_1.pt"
    with zipfile.ZipFile(file) as stored:
        records = {name: stored.read(name).replace(old, new) for name in stored.namelist()}
    with zipfile.ZipFile(file, "w") as changed:
        for name, content in records.items():
            changed.writestr(name, content)
    assert_view_fails(mount(run), "fp32/latest", words)


def test_zstd(mount_anywhere, jobs):
    tree, earlier = mount_anywhere(jobs / "zstd/run"), answer(jobs / "zstd", 1)
    assert_view(tree / "avg/last-2", mean([earlier, answer(jobs / "zstd")]))
    assert torch.load(tree / "fp32/1/checkpoint.pt")["val_loss"] == 0.1
