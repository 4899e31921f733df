"""Hugging Face's shards, and the others as old releases, accidents and large jobs leave them."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

from support import dcp, megatron, verl
from support.mount import MEMORY_LIMIT
from support.runs import (
    assert_absent,
    assert_view,
    assert_view_fails,
    cut,
    large_weights,
    names,
    save,
    set_time,
    size_of,
    weights,
    write,
)
from support.tensors import assert_same, cast, load, read_tensor
from support.zero import model_name, rank_name, save_tag, zero_files

MODEL = model_name()
GROUPS, FLAT = "single_partition_of_fp32_groups", "fp32_flat_groups"


def floats(seed):
    return {name: tensor for name, tensor in weights(seed).items() if tensor.is_floating_point()}


def rank_state(files, rank):
    return files[rank_name(rank)]["optimizer_state_dict"]


def save_shards(folder, state, stem="model", suffix="safetensors"):
    """A shard for each tensor. Returns the index."""
    homes = {name: f"{stem}-{n:05}-of-{len(state):05}.{suffix}" for n, name in enumerate(state, 1)}
    for name, file in homes.items():
        save(folder / file, {name: state[name]})
    return write(folder / f"{stem}.{suffix}.index.json", json.dumps({"weight_map": homes}))


def test_from_pretrained_reads_merged_shards(mount_anywhere, run):
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config).bfloat16()
    model.save_pretrained(run / "checkpoint-1", max_shard_size=4000)
    assert len(list(run.glob("*/model-*"))) > 2
    merged = transformers.GPT2LMHeadModel.from_pretrained(mount_anywhere(run) / "fp32/latest")
    assert_same(merged.state_dict(), cast(model.state_dict(), torch.float32))


@pytest.mark.parametrize(
    ("folder", "stem", "suffix"),
    [
        ("", "pytorch_model", "bin"),
        ("transformer", "diffusion_pytorch_model", "safetensors"),
    ],
)
def test_other_indexes(mount, run, folder, stem, suffix):
    index = save_shards(run / "checkpoint-1" / folder, weights(1), stem, suffix)
    write(
        index, "\ufeff" + json.dumps(json.loads(index.read_text()), indent=2).replace("\n", "\r\n")
    )
    assert_view(mount(run) / "weights/latest", weights(1))


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize(
    "file", ["model.safetensors.index.json", "model-00002-of-00004.safetensors"]
)
def test_a_shard_or_the_index_amiss(mount, run, file, fault):
    for step in 1, 2:
        save_shards(run / f"checkpoint-{step}", weights(step))
    fault(run / "checkpoint-2" / file)
    tree = mount("--inline-fp32", run)
    assert_view(tree / "latest", weights(1))
    assert_absent(tree / "checkpoint-2/model.safetensors")
    assert_view_fails(tree, "fp32/2", file)


def test_a_shard_without_its_tensor(mount, run):
    save_shards(run / "checkpoint-1", weights(1))
    save(run / "checkpoint-1/model-00001-of-00004.safetensors", {"other": torch.ones(1)})
    assert_view_fails(mount(run), "fp32/1", "lacks the tensor 'body.weight'")


def test_a_plain_file_wins_over_a_stale_index(mount, run):
    save_shards(run / "checkpoint-1", weights(1))
    (run / "checkpoint-1/model-00001-of-00004.safetensors").unlink()
    save(run / "checkpoint-1/model.safetensors", weights(2))
    assert_view(mount("--inline-fp32", run) / "latest", weights(2))
    assert_view(mount(run) / "fp32/latest", weights(2))


def test_trainer_has_rounded_shards_beside_the_masters(mount, run):
    rounded = cast(floats(1), torch.bfloat16)
    save_shards(run / "checkpoint-5", rounded)
    save_tag(run / "checkpoint-5/global_step5", zero_files(floats(1), 2, 3))
    tree = mount("--inline-fp32", run)
    assert_view(tree / "weights/latest", rounded)
    assert_view(tree / "fp32/latest", floats(1))
    assert_view(tree / "checkpoint-5", floats(1))
    assert "model.safetensors" not in names(tree / "checkpoint-5/global_step5")


def test_inline_fp32_of_a_source_that_is_the_checkpoint(mount, run, monkeypatch):
    save_shards(run / "shards", weights(1))
    monkeypatch.chdir(run)
    tree = mount("--inline-fp32", "checkpoint-5/model=./shards")
    assert_view(tree / "checkpoint-5", weights(1))


def test_of_two_tags_in_one_checkpoint_the_later_counts(mount, run):
    for step in 4, 5:
        tag = save_tag(run / f"checkpoint-5/global_step{step}", zero_files(floats(step), 2, 2))
        set_time(tag, 1000 * step)
    write(run / "checkpoint-5/scheduler.pt", (tag / MODEL).read_bytes())
    assert_view(mount(run) / "fp32/latest", floats(5))


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("release", ["0.5.0", "0.5.9", "0.9.0"])
def test_old_releases(mount, run, stage, release):
    files = zero_files(floats(1), 3, stage)
    for content in [content for content in files.values() if "module" in content]:
        del content["shared_params"]
        content["module"]["tied.weight"] = content["module"]["head.weight"].detach()
        if release != "0.9.0":
            shapes = content.pop("param_shapes")
            for rank in range(3):
                files[rank_name(rank)]["param_shapes"] = shapes[0] if release == "0.5.0" else shapes
    save_tag(run / "global_step1", files)
    save_tag(run / "global_step2", {name: files[name] for name in files if "model" in name})
    want = {**floats(1), "tied.weight": floats(1)["head.weight"]}
    tree = mount(run)
    assert (tree / "latest").resolve().name == "global_step1"
    assert_view(tree / "fp32/latest", want)


def test_old_lightning_names_lose_their_wrapper(mount, run):
    files = zero_files({f"_forward_module.{name}": t for name, t in floats(1).items()}, 2, 2)
    files[MODEL]["pytorch-lightning_version"] = "2.0.9"
    save_tag(run / "epoch=0-step=1.ckpt/checkpoint", files)
    assert_same(torch.load(mount(run) / "fp32/latest/checkpoint.pt")["state_dict"], floats(1))


def test_neither_a_placeholder_nor_the_callers_copy_passes_for_weights(mount, run):
    files = zero_files(floats(1), 2, 3)
    model = files[model_name(0)]
    model["model"] = model["module"]
    save_tag(run / "global_step1", files)
    model["module"]["unsaved.weight"] = torch.empty(0)
    save_tag(run / "global_step2", files)
    tree = mount(run)
    assert_view(tree / "fp32/1", floats(1))
    assert_view_fails(tree, "fp32/2", "'unsaved.weight' has no values")


def test_a_shard_that_several_ranks_overwrote_is_not_the_model(mount, run):
    shard, whole = "model-00001-of-00001.safetensors", torch.ones(8)
    index = {"metadata": {"total_size": whole.nbytes}, "weight_map": {"w": shard}}
    metadata = {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [0]}})}
    for step, size in {1: 8, 2: 4}.items():
        write(run / f"step_{step}/model.safetensors.index.json", json.dumps(index))
        save_file({"w": whole[:size]}, run / f"step_{step}" / shard, metadata)
    tree = mount(run)
    assert_view(tree / "fp32/1", {"w": whole})
    assert_view_fails(tree, "fp32/2", shard, "save_distributed")


def resize(key, rank, by):
    def edit(files):
        flat = rank_state(files, rank)[key][0]
        rank_state(files, rank)[key] = [torch.zeros(len(flat) + by)]

    return edit


def reshape(model, shape):
    return lambda files: files[model]["param_shapes"][0].update({"head.weight": shape})


def shift_between_ranks(files):
    resize(GROUPS, 1, -1)(files)
    resize(GROUPS, 2, 1)(files)


def slice_the_model(files):
    files[MODEL]["mp_world_size"] = 2
    files.update({name.replace("mp_rank_00", "mp_rank_01"): files[name] for name in files})


def set_in_ranks(**items):
    return lambda files: [rank_state(files, rank).update(items) for rank in range(3)]


REFUSALS = {
    "fewer elements": (2, resize(GROUPS, 2, -1)),
    "more elements": (2, reshape(MODEL, (3, 35))),
    "are not equal": (2, shift_between_ranks),
    "one shape in the model": (2, reshape(MODEL, (37, 3))),
    "shape is damaged": (2, reshape(MODEL, (-3, -37))),
    "another number of ranks": (2, lambda files: rank_state(files, 1).update(partition_count=[4])),
    "more files than one save": (2, lambda files: files.update({rank_name(3): files[MODEL]})),
    "in an unknown way": (2, set_in_ranks(single_partition_of_fp32_groups=None)),
    "what each group holds": (2, lambda files: files[MODEL]["param_shapes"].append({})),
    "tensor parallel": (2, slice_the_model),
    "expert parallel": (2, set_in_ranks(partition_count=[3, 1])),
    "unlike the first rank's": (3, resize(FLAT, 1, 1)),
    "do not each hold": (3, reshape(model_name(0), (3, 38))),
    "hold more elements": (3, reshape(model_name(0), (3, 36))),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_what_does_not_add_up_is_refused(mount, run, words):
    stage, edit = REFUSALS[words]
    files = zero_files(floats(1), 3, stage)
    edit(files)
    save_tag(run / "global_step1", files)
    tree = mount(run)
    assert (tree / "latest").is_dir()
    assert_view_fails(tree, "fp32/latest", words)


def test_half_a_tensor_parallel_checkpoint_is_incomplete(mount, run):
    files = zero_files(floats(1), 2, 2)
    files[MODEL]["mp_world_size"] = 2
    save_tag(run / "global_step1", files)
    tree = mount(run)
    assert_absent(tree / "latest")
    assert_view_fails(tree, "fp32/1", "mp_rank_01_model_states.pt")


def test_weights_that_were_offloaded_are_refused(mount, run):
    save_tag(run / "global_step1", zero_files(floats(1), 2, 2))
    save(run / "global_step1/offloaded_tensors/0", {"param": torch.ones(1)})
    tree = mount(run)
    assert (tree / "latest").is_dir()
    assert_view_fails(tree, "fp32/latest", "NVMe")


def test_a_distributed_checkpoint_of_many_chunks_within_the_memory_limit(mount, run):
    """Its .metadata has 115,200 chunks, more than could be held as objects."""
    shapes = {f"layers.{n}.weight": (256, 3) for n in range(300)}
    values = {f"layers.{n}.weight": torch.randn(256, 3) for n in (0, 299)}
    dcp.save_sparse(run / "step-1", shapes, values, ranks=128)
    tree = mount(run)
    for name, tensor in values.items():
        assert_same(read_tensor(tree / "fp32/latest/model.safetensors", name), {name: tensor})
    assert tree.peak_memory() < MEMORY_LIMIT


def test_from_s3_a_megatron_merge_fetches_only_the_masters(mount_s3, bucket, proxy, run):
    model = megatron.Llama(2, 1024, 2048, 8, 2, 2048)
    values = {
        (name, layer): torch.randn(shape)
        for name, (shape, _, _) in model.tensors().items()
        for layer in range(2 if ".layers." in name else 1)
    }
    megatron.save_sparse(run / "iter_0000001", model, values, tensor=2, pipeline=2)
    got = load(mount_s3(bucket.upload(run, "run")) / "fp32/latest/hf/model.safetensors")
    assert got["model.layers.1.mlp.down_proj.weight"].equal(
        values["decoder.layers.mlp.linear_fc2.weight", 1]
    )
    assert size_of(got) == size_of(values)
    assert proxy.traffic().fetched < 1.1 * size_of(values)


def test_from_s3_a_verl_merge_fetches_only_the_weights(mount_s3, bucket, proxy, run):
    values = large_weights(1, 16 * 4 * 1001 * 512)
    shapes = {name: tuple(tensor.shape) for name, tensor in values.items()}
    verl.save_sparse(run / "global_step_1/actor", shapes, values, ranks=4)
    assert_view(mount_s3(bucket.upload(run, "run")) / "fp32/latest", values)
    assert proxy.traffic().fetched < 1.1 * size_of(values)
