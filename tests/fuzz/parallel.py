"""The first inputs of the targets for model-parallel checkpoints, as dicts of files."""

import argparse
import dataclasses
import json
import pickle
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save as safetensors_bytes
from torch.distributed._shard.sharded_tensor import Shard, ShardedTensor, ShardMetadata

from support.verl import as_rank, rank_state
from support.zero import model_name, rank_name, zero_files

MODEL = model_name()


def second_slice(files):
    return {name.replace("mp_rank_00", "mp_rank_01"): content for name, content in files.items()}


def autotp():
    files = zero_files({"w": torch.ones(2, 2)}, 1, 2)

    def pieces(rank):
        return [
            {"shape": [2, 1], "source": [rank + 2 * n, [4, 1]], "dest": [n, [2, 1]]} for n in (0, 1)
        ]

    ranks = {rank: {"shard_shape": [2, 2], "pieces": pieces(rank)} for rank in (0, 1)}
    maps = {"version": 1, "params": {"^w$": {"logical_shape": [2, 4], "ranks": ranks}}}
    files[MODEL] |= {"mp_world_size": 2, "universal_checkpoint_info": {"affine_map": maps}}
    return files | second_slice(files)


def pipeline():
    stages = [zero_files({f"{layer}.w": torch.ones(2)}, 1, 2) for layer in (0, 1)]
    for stage in stages:
        stage[MODEL] |= {"module": None, "mp_world_size": 2}
    layers = {f"layer_0{n}-model_states.pt": {"w": torch.ones(2)} for n in (0, 1)}
    return stages[0] | second_slice(stages[1]) | layers


def experts():
    name = "deepspeed_moe.experts.deepspeed_experts.{}.w".format
    files = zero_files({name(0): torch.ones(2)}, 1, 2)
    files[MODEL] |= {"module": {}, "num_experts": [2], "dp_world_size": 2}
    files[rank_name(1)] = files[rank_name(0)]
    return files | {
        f"layer_0_expert_{n}_mp_rank_00_model_states.pt": {name(n): torch.ones(2, dtype=torch.int8)}
        for n in (0, 1)
    }


def universal():
    model = zero_files({"w": torch.ones(2, 2), "b": torch.ones(2)}, 1, 2)[MODEL]
    return {
        MODEL: model,
        "zero/w/fp32.pt": torch.ones(4),
        "zero/b/fp32.pt": {"param": torch.ones(2)},
    }


def distributed(state):
    with tempfile.TemporaryDirectory() as saved:
        metadata = dcp.save(state, checkpoint_id=saved, no_dist=True)
        data = Path(saved, "__0_0.distcp").read_bytes()
    return dataclasses.replace(metadata, storage_meta=None), data


def megatron():
    for master in torch.ones(2, 2), torch.ones(1, 2, 2):
        metadata, data = distributed({"w": torch.ones(2, 2), "optimizer.state.param.w": master})
        metadata.planner_data = None
        metadata.all_local_plans = [metadata.state_dict_metadata["w"].chunks[0], "plan"]
        common = {"common.pt": {"iteration": 1, "model": {}}, "metadata.json": "{}"}
        yield common | {".metadata": pickle.dumps(metadata), "__0_0.distcp": data}


def further_distributed():
    metadata, data = distributed({"w": torch.ones(2, 3)})
    yield {"__0_0.distcp": data} | {f"__{n}.metadata": pickle.dumps(metadata) for n in (0, 1)}
    packed = subprocess.run(
        ["zstd", "--no-check"], input=data, capture_output=True, check=True
    ).stdout
    (place,) = metadata.storage_data.values()
    place.length, place.transform_descriptors = len(packed), ["stream.zstd/1"]
    yield {".metadata": pickle.dumps(metadata), "__0_0.distcp": packed}
    yield {
        f"shard-0000{n + 1}-model-00001-of-00001.safetensors": safetensors_bytes(
            {"w": torch.ones(2, 3)},
            {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [2 * n, 0]}})},
        )
        for n in (0, 1)
    }


def verl():
    files = {}
    for rank in 0, 1:
        with as_rank(rank, 2) as mesh:
            state = rank_state(mesh, {"w": (2, 3)}) | {"b": torch.ones(2)}
            files[f"model_world_size_2_rank_{rank}.pt"] = state
    yield files
    with as_rank(0, 1):
        shard = Shard(torch.ones(2, 3), ShardMetadata([0, 0], [2, 3], "rank:0/cpu"))
        state = {"w": ShardedTensor._init_from_local_shards([shard], 2, 3)}
        # It is pickled while its process group lasts.
        yield {"model_world_size_1_rank_0.pt": state}


def transformers():
    shapes = {
        "self_attention.linear_qkv.weight": (1, 4, 2),
        "self_attention.linear_proj.weight": (1, 2, 2),
        "0.mlp.linear_fc1.weight": (2, 2),
        "0.mlp.linear_fc2.weight": (2, 1),
        "mlp.experts.experts.linear_fc1.weight": (1, 2, 2, 2),
        "mlp.experts.experts.linear_fc2.weight": (1, 2, 2, 1),
    }
    model = {f"decoder.layers.{name}": torch.ones(shape) for name, shape in shapes.items()}
    model["embedding.word_embeddings.weight"] = torch.ones(4, 2)
    args = argparse.Namespace(num_attention_heads=2, vocab_size=3, rotary_base=1e4, swiglu=True)
    config = {"model_type": "llama", "tie_word_embeddings": True, "rope_scaling": {"factor": 2}}
    yield {"model.pt": {"model": model, "args": args}, "config.json": json.dumps(config)}
    text = "config:\n  kv_channels: 1\n  vocab_size: &a 4\n  b: [*a]\n"
    text += "  activation_func: {_target_: silu}"
    yield {"model.pt": {"model": model}, "model.yaml": text}


def seeds():
    return {
        "deepspeed": [autotp(), pipeline(), experts(), universal()],
        "megatron": megatron(),
        "dcp_forms": further_distributed(),
        "verl": verl(),
        "transformers": transformers(),
    }
