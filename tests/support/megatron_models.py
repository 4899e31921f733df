"""What the tests of Megatron share with the program that trains for them, megatron_jobs.py."""

import torch
import transformers

VOCABULARY, PADDED = 21, 24
IDS = torch.tensor([[3, 20, 0, 7, 7, 11]])

LLAMA = {
    "num_layers": 2,
    "hidden_size": 8,
    "ffn_hidden_size": 12,
    "num_attention_heads": 4,
    "num_query_groups": 2,
    "kv_channels": 4,
    "normalization": "RMSNorm",
    "layernorm_epsilon": 1e-5,
    "gated_linear_unit": True,
    "add_bias_linear": False,
    "untie_embeddings_and_output_weights": True,
}
QWEN2 = LLAMA | {"add_qkv_bias": True, "untie_embeddings_and_output_weights": False}
QWEN3 = LLAMA | {"qk_layernorm": True, "hetereogenous_dist_checkpoint": True}
EXPERTS = {"num_moe_experts": 4, "moe_ffn_hidden_size": 6, "moe_router_topk": 2}
QWEN3_MOE = LLAMA | EXPERTS | {"qk_layernorm": True, "moe_router_pre_softmax": False}
QWEN2_MOE = (
    QWEN2
    | EXPERTS
    | {
        "moe_router_pre_softmax": True,
        "moe_shared_expert_intermediate_size": 10,
        "moe_shared_expert_gate": True,
    }
)

# Ranks, the model, how it is cut, and how the optimizer is saved. The name is transformers' own.
MEGATRON_JOBS = {
    "llama": (4, LLAMA, {"tensor": 2, "pipeline": 2}, "fully_reshardable"),
    "qwen2": (4, QWEN2, {"tensor": 2}, "dp_reshardable"),
    "qwen3": (2, QWEN3, {"pipeline": 2}, "plain"),
    "qwen2_moe": (2, QWEN2_MOE, {"expert": 2}, "dp_reshardable"),
    "qwen3_moe": (4, QWEN3_MOE, {"expert": 2, "pipeline": 2}, "fully_reshardable"),
}
# Megatron warns that it pads its buffer with zeros, and then saves masters that are shifted.
MISPLACED_JOBS = {"misplaced": (2, QWEN2, {"pipeline": 2}, "fully_reshardable")}


def config_of(job, **changes):
    settings = MEGATRON_JOBS[job][1]
    values = {
        "vocab_size": VOCABULARY,
        "hidden_size": 8,
        "intermediate_size": 12,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 4,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": not settings["untie_embeddings_and_output_weights"],
    }
    if "moe" in job:
        values |= {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 6,
            "shared_expert_intermediate_size": 10,
            "norm_topk_prob": not settings["moe_router_pre_softmax"],
        }
    return transformers.AutoConfig.for_model(job, **values | changes)
