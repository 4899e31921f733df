"""LoRA adapters in avg/, factors/ and merged/. tests/loaders tries PEFT and diffusers on them."""

import errno
import json
import shutil

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file

from support.commands import text
from support.runs import (
    assert_absent,
    assert_logged,
    assert_view,
    assert_view_fails,
    names,
    raises_errno,
    save,
    save_checkpoint,
    write,
)
from support.tensors import assert_same, cast, load, mean
from support.zero import save_tag, zero_files

PEFT = "base_model.model."
SHAPES = {"layer.square": (40, 40), "layer.oblong": (7, 300)}
RANK, ALPHA = 3, 5


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def base_weights(seed=0):
    state = {f"{name}.weight": random(seed, *shape) for name, shape in SHAPES.items()}
    return state | {"norm.weight": random(seed, 9)}


def save_base(folder, seed=0, **config):
    save(folder / "model.safetensors", base_weights(seed))
    write(folder / "config.json", json.dumps({"dtype": "bfloat16", **config}))
    return folder


def factors(seed, prefix=PEFT, a=".lora_A.weight", b=".lora_B.weight", shapes=SHAPES):
    state = {}
    for name, (rows, columns) in shapes.items():
        state[prefix + name + a] = random(seed, RANK, columns) / 4
        state[prefix + name + b] = random(seed + 100, rows, RANK) / 4
    return state


def save_adapter(run, step, state=None, **settings):
    folder = run / f"checkpoint-{step}"
    save(folder / "adapter_model.safetensors", state or factors(step))
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, **settings}
    write(folder / "adapter_config.json", json.dumps(config))
    return folder


def update(state, module, scale, a=".lora_A.weight", b=".lora_B.weight"):
    return scale * state[module + b].double() @ state[module + a].double()


def merged(adapters, scale=ALPHA / RANK, seed=0):
    state = base_weights(seed)
    for name in SHAPES:
        total = sum(update(each, PEFT + name, scale) for each in adapters)
        state[f"{name}.weight"] = (state[f"{name}.weight"] + total / len(adapters)).float()
    return state


def assert_close(view, want):
    torch.testing.assert_close(load(view / "model.safetensors"), want, rtol=0, atol=2e-6)


@pytest.mark.parametrize("rslora", [False, True])
def test_the_mean_is_one_adapter_with_the_mean_update(mount_anywhere, run, rslora):
    for step in 1, 2, 3:
        save_adapter(run, step, use_rslora=rslora)
    view = mount_anywhere(run) / "avg/all"
    got = load(view / "adapter_model.safetensors")
    config = json.loads((view / "adapter_config.json").read_text())
    assert config["r"] == 3 * RANK
    power = 0.5 if rslora else 1
    for module in (PEFT + name for name in SHAPES):
        want = sum(update(factors(step), module, ALPHA / RANK**power) for step in (1, 2, 3)) / 3
        scale = config["lora_alpha"] / config["r"] ** power
        torch.testing.assert_close(update(got, module, scale), want, rtol=0, atol=1e-12)
    assert "as one adapter" in text("explain", view)


def test_factors_is_the_mean_of_each_tensor_at_the_stored_rank(mount, source, run):
    save_base(source / "base")
    folder = [save_adapter(run, step) for step in (1, 2)][-1]
    save_checkpoint(source / "plain", 1)
    tree = mount("--base=base", source)
    view, config = tree / "run/avg/all/factors", "adapter_config.json"
    assert_view(view, mean([factors(1), factors(2)]))
    assert (view / config).read_bytes() == (folder / config).read_bytes()
    assert_close(view / "merged", merged([mean([factors(1), factors(2)])]))
    for path in "run/fp32/1/factors", "plain/avg/all/factors", "plain/fp32/1/merged":
        assert_absent(tree / path)


@pytest.mark.parametrize("alpha", [None, 12.0])
def test_kohya(mount, run, alpha):
    spelling = {"a": ".lora_down.weight", "b": ".lora_up.weight"}
    modules = [f"lora_unet_{name}" for name in SHAPES]
    states = [factors(step, "lora_unet_", **spelling) for step in (1, 2)]
    for step, state in enumerate(states, 1):
        alphas = {f"{name}.alpha": torch.tensor(alpha).half() for name in modules if alpha}
        metadata = {"ss_network_dim": str(RANK)}
        save_file(state | alphas, run / f"style-{step:06}.safetensors", metadata)
    path = mount(run) / "avg/all/model.safetensors"
    got = load(path)
    for module in modules:
        want = sum(update(each, module, (alpha or RANK) / RANK, **spelling) for each in states) / 2
        scale = got[f"{module}.alpha"].item() / len(got[module + spelling["a"]])
        torch.testing.assert_close(update(got, module, scale, **spelling), want)
    with safe_open(path, "pt") as file:
        assert file.metadata()["ss_network_dim"] == str(2 * RANK)


def test_alphas_that_differ_fail_the_read(mount, run):
    for step in 1, 2:
        state = factors(step, "", ".lora_down.weight", ".lora_up.weight", {"m": (2, 2)})
        save(run / f"style-{step:06}.safetensors", state | {"m.alpha": torch.tensor(step)})
    assert_view_fails(mount(run), "avg/all", "'m.alpha' is 2, but 1")


def test_diffusers_without_a_recorded_alpha(mount, source, run):
    save_base(source / "unet")
    for step in 1, 2:
        save(run / f"checkpoint-{step}/pytorch_lora_weights.safetensors", factors(step, "unet."))
    view = mount("--base=unet", source) / "run/avg/all"
    got = load(view / "pytorch_lora_weights.safetensors")
    want = sum(update(factors(step), PEFT + "layer.square", 1) for step in (1, 2)) / 2
    torch.testing.assert_close(update(got, "unet.layer.square", 1), want)
    assert_close(view / "merged", merged([factors(1), factors(2)], scale=1))


@pytest.mark.parametrize("part", ["", "unet."])
def test_diffusers_settings_with_and_without_a_part(mount, source, run, part):
    save_base(source / "unet")
    header = {"lora_adapter_metadata": json.dumps({f"{part}r": RANK, f"{part}lora_alpha": ALPHA})}
    for step in 1, 2:
        save_file(factors(step, part), run / f"lora-{step:06}.safetensors", header)
    view = mount("--base=unet", source) / "run/avg/all"
    with safe_open(view / "model.safetensors", "pt") as file:
        settings = json.loads(file.metadata()["lora_adapter_metadata"])
    scale = settings[f"{part}lora_alpha"] / settings[f"{part}r"]
    got = update(load(view / "model.safetensors"), part + "layer.square", scale)
    want = sum(update(factors(step), PEFT + "layer.square", ALPHA / RANK) for step in (1, 2)) / 2
    torch.testing.assert_close(got, want)
    assert_close(view / "merged", merged([factors(1), factors(2)]))


def test_an_adapter_of_two_models_is_not_merged_into_one(mount, source, run):
    save_base(source / "base")
    state = factors(1, "text_encoder.") | factors(2, "text_encoder_2.")
    save(run / "checkpoint-1/pytorch_lora_weights.safetensors", state)
    assert_view_fails(mount("--base=base", source), "run/fp32/1/merged", "several models")


def test_a_tied_embedding_is_known_by_its_size(mount, source, run):
    stored = random(0, 11, 4)
    for step, name in enumerate(["backbone.embeddings", "net.lookup"]):
        base = source / f"base{step}"
        save(base / "model.safetensors", {f"{name}.weight": stored})
        write(base / "config.json", json.dumps({"vocab_size": 11}))
        state = {f"{PEFT}{name}.weight": stored + 1}
        state |= factors(1, a=".lora_embedding_A", b=".lora_embedding_B", shapes={name: (4, 11)})
        save_adapter(run, step, state, task_type="CAUSAL_LM", base_model_name_or_path=str(base))
    tree = mount(source)
    view = tree / "run/fp32/0/merged"
    assert torch.equal(load(view / "model.safetensors")["lm_head.weight"], stored)
    assert json.loads((view / "config.json").read_text())["tie_word_embeddings"] is False
    assert_view_fails(tree, "run/fp32/1/merged", "'net.lookup.weight'", "what else is tied")


def test_multihead_attention_and_the_labels_of_a_new_head(mount, source, run):
    base = torch.nn.MultiheadAttention(4, 2, bias=False).state_dict(prefix="attn.")
    base = {name: random(0, *tensor.shape) for name, tensor in base.items()}
    save(source / "base/model.safetensors", base)
    write(source / "base/config.json", "{}")
    head = {"classification_head.out_proj.weight": random(1, 5, 4)}
    state = factors(1, shapes={"attn": (12, 4), "attn.base_layer.out_proj": (4, 4)})
    state |= {PEFT + name: tensor for name, tensor in head.items()}
    save_adapter(run, 1, state, modules_to_save=["classification_head"])
    view = mount("--base=base", source) / "run/fp32/1/merged"
    base["attn.in_proj_weight"] += update(state, PEFT + "attn", ALPHA / RANK)
    base["attn.out_proj.weight"] += update(state, PEFT + "attn.base_layer.out_proj", ALPHA / RANK)
    assert_close(view, base | head)
    assert len(json.loads((view / "config.json").read_text())["id2label"]) == 5


def test_where_no_adapter_is_the_mean_the_error_names_the_modifiers(mount, source):
    magnitude = {PEFT + "layer.square.lora_magnitude_vector": torch.ones(40)}
    for step in 1, 2:
        save_adapter(source / "dora", step, factors(step) | magnitude, use_dora=True)
        save_adapter(source / "alphas", step, lora_alpha=step)
        save_adapter(source / "new", step, use_next_method=True)
        save_adapter(source / "lokr", step, {"m.lokr_w1": torch.ones(2, 2)}, peft_type="LOKR")
        whole = base_weights() | factors(
            step, "", ".lora_A.default.weight", ".lora_B.default.weight"
        )
        save(source / f"whole/step_{step}.ckpt", {"state_dict": whole})
        save_adapter(source / "ia3", step, {"m.ia3_l": random(step, 4)}, peft_type="IA3")
    tree = mount(source)
    causes = {
        "dora": "sets use_dora",
        "alphas": "lora_alpha differs",
        "new": "sets use_next_method",
        "lokr": '"LOKR"',
        "whole": "lora_A.default.weight",
    }
    for run, cause in causes.items():
        assert_view_fails(tree, f"{run}/avg/all", cause, "merged/", "factors/")
        assert load(tree / run / "avg/all/factors/model.safetensors")
    assert_view(tree / "ia3/avg/all", mean([{"m.ia3_l": random(step, 4)} for step in (1, 2)]))


def test_merged_has_the_files_of_a_whole_model(mount_anywhere, source, run):
    base = save_base(source / "base")
    for name in "generation_config.json", "tokenizer.json", "added_tokens.json":
        write(base / name, '"base"')
    save_checkpoint(base, 7)
    for step in 1, 2:
        write(save_adapter(run, step) / "tokenizer.json", '"adapter"')
    tree = mount_anywhere(source, "--base=base")
    view = tree / "run/avg/all/merged"
    assert_close(view, merged([factors(1), factors(2)]))
    assert_close(tree / "run/weights/1/merged", merged([factors(1)]))
    assert_view(view / "bf16", cast(load(view / "model.safetensors"), torch.bfloat16))
    assert_same(torch.load(view / "checkpoint.pt"), load(view / "model.safetensors"))
    own = {"model.safetensors", "checkpoint.pt", "view.json"}
    assert names(view) == own | {"config.json", "generation_config.json", "tokenizer.json"}
    assert (view / "tokenizer.json").read_text() == '"adapter"'
    assert json.loads((view / "config.json").read_text()) == {"dtype": "float32"}
    assert "merged into" in text("explain", view)


def test_merged_follows_a_base_that_moves(mount, source, run):
    save_base(source / "sft/checkpoint-1", seed=1)
    save_adapter(run, 1)
    tree = mount("--refresh=0", "--base=sft/latest", source)
    assert_close(tree / "run/fp32/1/merged", merged([factors(1)], seed=1))
    save_base(source / "new", seed=2).rename(source / "sft/checkpoint-2")
    assert_close(tree / "run/fp32/1/merged", merged([factors(1)], seed=2))


def test_the_recorded_base_is_found_in_a_source_or_the_hub_cache(mount, source, tmp_path):
    save_base(source / "project/models/small", seed=1)
    hub = tmp_path / "home/hub/models--org--small"
    for revision, commit, seed in ("main", "a" * 40, 2), ("v1", "b" * 40, 3):
        blob = save_base(hub / "snapshots" / commit, seed) / "model.safetensors"
        blob.symlink_to(blob.rename(hub / commit))
        write(hub / "refs" / revision, commit)
    records = [
        (1, str(source / "project/models/small"), None),
        (1, "./models/small", None),
        (1, str(tmp_path / "mount0/mnt/runs/project/models/small"), None),
        (2, "org/small", None),
        (3, "org/small", "v1"),
        (3, str(hub / "snapshots" / ("b" * 40)), None),
    ]
    for step, (_, name, revision) in enumerate(records):
        save_adapter(source / "project/out", step, base_model_name_or_path=name, revision=revision)
    env = {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
    tree = mount(f"runs={source}", env=env)
    for step, (seed, _, _) in enumerate(records):
        view = tree / f"runs/project/out/fp32/{step}/merged"
        assert_close(view, merged([factors(step)], seed=seed))


def test_a_checkpoint_cannot_name_any_other_folder(mount, source, run, tmp_path):
    private = save_base(tmp_path / "private")
    (source / "link").symlink_to(private)
    save_base(source / "sft/checkpoint-1")
    write(tmp_path / "hub/models--org--x/refs/main", "../../../private")
    (tmp_path / "hub/models--org--x/snapshots").mkdir()
    records = [private, f"{source}/../private", "../private", "link", f"{tmp_path}/hub/../private"]
    records += ["org/x", "sft/latest", "run/fp32/0/merged/x", "http://127.0.0.1:9/model", ""]
    for step, name in enumerate(records):
        save_adapter(run, step, base_model_name_or_path=str(name))
    tree = mount(source, env={"HF_HUB_CACHE": str(tmp_path / "hub")})
    for step in range(len(records)):
        assert_view_fails(
            tree, f"run/fp32/{step}/merged", f"checkpoint-{step}: has no base", "--base"
        )


def test_what_cannot_be_merged_is_refused_by_name(mount, source, run):
    save_base(source / "base")
    save_base(source / "packed", quantization_config={"bits": 4})
    half = dict(list(factors(1).items())[1:])
    cases = {
        "sets init_lora_weights": (None, {"init_lora_weights": "olora"}),
        "sets next_config": (None, {"next_config": {"on": 1}}),
        "only one of its two factors": (half, {}),
        "'layer.other.weight', which": (factors(1, shapes={"layer.other": (4, 4)}), {}),
        "does not fit": (factors(1, shapes={"layer.square": (41, 40)}), {}),
        "'layers.0.fc.bias', which": (
            factors(1) | {PEFT + "layers.0.fc.bias": torch.ones(2)},
            {"modules_to_save": ["fc"]},
        ),
        "alpha_pattern": (None, {"alpha_pattern": {"(": 1}}),
        "limit of rank 16384": (
            {
                PEFT + "m.lora_A.weight": torch.ones(16385, 1),
                PEFT + "m.lora_B.weight": torch.ones(1, 16385),
            },
            {},
        ),
        "kohya": (factors(1, "", ".lora_down.weight", ".lora_up.weight"), {}),
    }
    for step, (state, settings) in enumerate(cases.values(), 1):
        save_adapter(run, step, state, **settings)
    save_adapter(run, 0)
    tree = mount("--base=base", source)
    for step, words in enumerate(cases, 1):
        assert_view_fails(tree, f"run/fp32/{step}/merged", words)
    assert_view_fails(mount("--base=packed", source), "run/fp32/0/merged", "quantization_config")
    tree = mount("--base=missing", source)
    with raises_errno(errno.EIO):
        names(tree / "run/fp32/0/merged")
    assert_logged(tree, "has no missing", "--base=PATH")


@pytest.mark.parametrize("stage", [2, 3])
def test_under_zero_the_masters_get_the_names_that_peft_saves(mount, run, stage):
    head = {PEFT + "head.weight": random(1, 2, 3)}
    running = factors(1, PEFT, ".lora_A.default.weight", ".lora_B.default.weight")
    running[PEFT + "head.modules_to_save.default.weight"] = random(1, 2, 3)
    running[PEFT + "head.original_module.weight"] = random(2, 2, 3)
    folder = save_adapter(run, 1, cast(factors(1) | head, torch.bfloat16))
    save_tag(folder / "global_step1", zero_files(running, 2, stage))
    if stage == 3:
        (folder / "adapter_model.safetensors").unlink()
    view = mount(run) / "fp32/1"
    assert "adapter_model.safetensors" in names(view)
    assert_same(load(view / "adapter_model.safetensors"), factors(1) | head)


def test_from_pretrained_loads_a_merged_model_with_a_new_head(mount, source, run, tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    base = transformers.GPT2Model(config)
    base.save_pretrained(source / "base")
    module = "transformer.h.0.attn.c_proj"
    state = factors(1, shapes={module: (16, 16)}) | {PEFT + "score.weight": random(1, 5, 16)}
    save_adapter(run, 1, state, task_type="SEQ_CLS", modules_to_save=["score"])
    copy = shutil.copytree(mount("--base=base", source) / "run/fp32/1/merged", tmp_path / "copy")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(copy)
    assert model.config.architectures == ["GPT2ForSequenceClassification"]
    assert torch.equal(model.score.weight, random(1, 5, 16))
    want = base.h[0].attn.c_proj.weight + update(state, PEFT + module, ALPHA / RANK).T.float()
    torch.testing.assert_close(model.get_submodule(module).weight, want)
