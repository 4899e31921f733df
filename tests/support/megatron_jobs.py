"""Megatron-Core on CPU, with its CUDA calls stood in for. It is run as shard_jobs.py is.

A job saves two steps in FOLDER/JOB/run, as Megatron-LM's trainer does. FOLDER/JOB/STEP.pt has what
Megatron's own loader reads back: the weights, the named masters, and the model's logits for IDS.
"""

import argparse
import contextlib
import functools
import queue
import sys
from unittest import mock

import torch
import torch.distributed as dist

from support import ranks
from support.megatron_models import IDS, MEGATRON_JOBS, MISPLACED_JOBS, PADDED, VOCABULARY
from support.ranks import keep

# It needs triton, and serves only CUDA graphs.
sys.modules["megatron.core.transformer.moe.ops.paged_stash"] = mock.MagicMock()

from megatron.core import dist_checkpointing, parallel_state  # noqa: E402
from megatron.core.dist_checkpointing.strategies import filesystem_async  # noqa: E402
from megatron.core.distributed import (  # noqa: E402
    DistributedDataParallel,
    DistributedDataParallelConfig,
)
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec  # noqa: E402
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer  # noqa: E402
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402

JOBS = MEGATRON_JOBS | MISPLACED_JOBS


class OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        if function is torch.Tensor.cuda:
            return args[0]
        result = function(*args, **kwargs)
        if function is torch.Tensor.type and isinstance(result, str):
            return result.replace("torch.", "torch.cuda.")
        return result


def do_without_cuda():
    OnCpu().__enter__()
    torch.cuda.current_device = lambda: "cpu"
    for name in "synchronize", "current_stream", "Stream", "stream":
        setattr(torch.cuda, name, mock.MagicMock())
    torch.cuda.is_current_stream_capturing = lambda: False
    CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()
    filesystem_async._results_queue = queue.Queue()


def build(settings, dtype, tensor=1, pipeline=1, expert=1):
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(tensor, pipeline, expert_model_parallel_size=expert)
    settings = dict(settings)
    tied = not settings.pop("untie_embeddings_and_output_weights")
    config = TransformerConfig(
        **settings,
        activation_func=torch.nn.functional.silu,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        expert_model_parallel_size=expert,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        bf16=dtype == torch.bfloat16,
        use_cpu_initialization=True,
        init_method_std=0.3,
        hidden_dropout=0,
        attention_dropout=0,
    )
    spec = get_gpt_layer_local_spec(
        config.num_moe_experts, qk_layernorm=config.qk_layernorm, normalization="RMSNorm"
    )
    return GPTModel(
        config,
        spec,
        PADDED,
        max_sequence_length=16,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=tied,
        position_embedding_type="rope",
    ).to(dtype)


def save_steps(folder, settings, cuts, sharding):
    """The gradients are made up."""
    model = build(settings, torch.bfloat16, **cuts)
    distributed = sharding != "plain"
    wrapped = DistributedDataParallel(
        model.config,
        DistributedDataParallelConfig(
            grad_reduce_in_fp32=True, use_distributed_optimizer=distributed
        ),
        model,
    )
    options = OptimizerConfig(
        lr=0.05,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=distributed,
        clip_grad=0,
    )
    optimizer = get_megatron_optimizer(options, [wrapped])
    args = argparse.Namespace(
        **settings,
        group_query_attention=True,
        vocab_size=VOCABULARY,
        padded_vocab_size=PADDED,
        position_embedding_type="rope",
        rotary_base=10000,
    )
    for step in 1, 2:
        for parameter in model.parameters():
            parameter.main_grad.copy_(torch.sin(100 * parameter.detach().float() + step))
        optimizer.step()
        metadata = {
            "distrib_optim_sharding_type": sharding,
            "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
        }
        state = {
            "args": args,
            "iteration": step,
            "model": model.sharded_state_dict(metadata=metadata),
        }
        state["optimizer"] = optimizer.sharded_state_dict(state, metadata=metadata)
        path = folder / f"run/iter_{step:07}"
        path.mkdir(parents=True, exist_ok=True)
        dist.barrier()
        dist_checkpointing.save(state, str(path))


def read_back(path, settings):
    model = build(settings, torch.float32).eval()
    tensors = dist_checkpointing.load_plain_tensors(str(path))
    model.load_state_dict(
        dist_checkpointing.load(model.sharded_state_dict(), str(path)), strict=False
    )
    length = IDS.shape[1]
    hidden = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    with torch.no_grad():
        logits = model(IDS, torch.arange(length)[None], hidden)[..., :VOCABULARY]
    tensors = {name: value for name, value in tensors.items() if torch.is_tensor(value)}
    prefixes = "optimizer.state.param.", "optimizer.state.fp32_param."
    return {
        "weights": {name: t for name, t in tensors.items() if "optimizer." not in name},
        "masters": {
            name.split(prefix)[1]: t
            for name, t in tensors.items()
            for prefix in prefixes
            if prefix in name
        },
        "logits": logits,
    }


def megatron_job(folder):
    _, settings, cuts, sharding = JOBS[folder.name]
    save_steps(folder, settings, cuts, sharding)
    for step in 1, 2:
        answer = read_back(folder / f"run/iter_{step:07}", settings)
        keep(folder / f"{step}.pt", functools.partial(dict, answer))


if __name__ == "__main__":
    jobs = {name: (megatron_job, count) for name, (count, *_) in JOBS.items()}
    ranks.main(jobs, do_without_cuda)
