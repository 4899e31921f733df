"""DeepSpeed's pipeline, expert, AutoTP and universal layouts, and torch's further forms."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from support.files import into_tar
from support.mount import wait_until
from support.runs import assert_view, assert_view_fails, cut, names, save
from support.shard_models import run_jobs
from support.tensors import assert_same, cast, load, mean

MERGED = [
    *("pipeline/run", "pipeline_no_zero/run"),
    *("experts/run", "experts_no_zero/run", "experts_data_first/run"),
    *("autotp/run", "autotp/universal"),
    *("universal_stage2/universal", "universal_stage3/universal"),
    *("no_collectives/run", "no_collectives_stages/run", "safetensors_pieces/run"),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Has a folder for each job of parallel_jobs.py. Tests copy what they change."""
    folder = tmp_path_factory.mktemp("jobs")
    wanted = {path.split("/")[0]: None for path in [*MERGED, "pipeline_tied"]}
    yield run_jobs(folder, *wanted, program="parallel_jobs")
    shutil.rmtree(folder)


def answer(run, step):
    return cast(torch.load(run.parent / f"{step}.pt"), torch.float32)


def newest(run):
    (folder,) = run.glob("*step*2*")
    return folder


def edit(path, change):
    content = torch.load(path, weights_only=False)
    change(content)
    save(path, content)


@pytest.mark.parametrize("path", MERGED)
def test_the_merge_is_the_frameworks_own(mount_anywhere, jobs, path):
    run = jobs / path
    tree = mount_anywhere(run)
    assert_view(tree / "@fp32/latest", answer(run, 2))
    assert_view(tree / "@avg/last-2", mean([answer(run, 1), answer(run, 2)]))


@pytest.mark.parametrize("path", ["experts/run", "autotp/universal"])
def test_in_a_tar(mount, jobs, run, path):
    stored = newest(jobs / path)
    into_tar(shutil.copytree(stored, run / stored.name))
    tree = mount(run)
    assert_same(torch.load(tree / "@fp32/latest/checkpoint.pt")["module"], answer(jobs / path, 2))
    assert names(tree / "@fp32/latest") == {"model.safetensors", "checkpoint.pt", "view.json"}
    assert json.loads((tree / "@fp32/latest/view.json").read_text())["inputs"][0]["masters"]


def test_experts_whose_order_is_not_recorded_must_be_in_the_usual_one(mount, jobs, source):
    """Earlier releases save the path of the settings, if they are given that."""
    for job in "experts", "experts_data_first":
        tag = shutil.copytree(jobs / job / "run/global_step2", source / job / "global_step2")
        edit(tag / "mp_rank_00_model_states.pt", lambda model: model.update(ds_config="ds.json"))
    tree = mount(source)
    assert_view(tree / "experts/fp32/2", answer(jobs / "experts/run", 2))
    assert_view_fails(tree, "experts_data_first/fp32/2", "not on the usual ranks")


def test_a_tied_pipeline_is_refused_and_still_counts(mount, jobs):
    tree = mount(jobs / "pipeline_tied/run")
    assert (tree / "@latest").resolve().name == "global_step2"
    assert_view_fails(tree, "@fp32/latest", "tied_modules.ends.weight")


def test_the_converter_makes_a_tied_pipeline_readable(mount, jobs):
    run = jobs / "pipeline_tied/universal"
    assert_view(mount(run) / "@fp32/latest", answer(run, 2))


def test_layer_files_beside_a_universal_pipeline(mount, jobs, source):
    """They alone hold a frozen parameter, so it is served or the view is refused."""
    job, frozen = jobs / "pipeline_tied", torch.arange(3.0)
    for case in "whole", "some", "cut", "cut_frozen":
        tag = newest(shutil.copytree(job / "universal", source / case))
        for layer in (job / "run/global_step2").glob("layer_*"):
            for part in ("-model_00-", "-model_01-") if "cut" in case else ("-",):
                copy = shutil.copy(layer, tag / layer.name.replace("-", part))
                if case != "cut" and layer.name.startswith("layer_03"):
                    edit(copy, lambda state: state.update(frozen=frozen))
    (newest(source / "some") / "layer_03-model_states.pt").unlink()
    tree = mount(source)
    assert torch.equal(load(tree / "whole/@fp32/2/model.safetensors")["3.frozen"], frozen)
    assert_view(tree / "cut/@fp32/2", answer(job / "universal", 2))
    assert_view_fails(tree, "some/@fp32/2", "lacks layer_03-model_states.pt")
    assert_view_fails(tree, "cut_frozen/@fp32/2", "'3.frozen'")


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("pipeline/run", "layer_05-model_states.pt"),
        ("pipeline/run", "bf16_zero_pp_rank_1_mp_rank_01_optim_states.pt"),
        ("experts/run", "layer_1_expert_1_mp_rank_00_model_states.pt"),
        ("autotp/run", "mp_rank_01_model_states.pt"),
        ("universal_stage2/universal", "zero/up.bias/fp32.pt"),
        ("no_collectives/run", "__0.metadata"),
        ("no_collectives/run", "__2_0.distcp"),
        ("safetensors_pieces/run", "shard-00002-model-00002-of-00002.safetensors"),
    ],
)
def test_a_file_amiss(mount, jobs, source, path, file, fault):
    run = shutil.copytree(jobs / path, source / "copy")
    fault(newest(run) / file)
    tree = mount(run)
    assert_view(tree / "@fp32/latest", answer(jobs / path, 1))
    assert_view_fails(tree, f"@fp32/{newest(run).name}", file.split("-0")[0])


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("no_collectives/run", "__2*"),
        ("no_collectives_stages/run", "__2*"),
        ("safetensors_pieces/run", "shard-00003-*"),
        ("safetensors_pieces/run", "shard-00003-model-00002-*"),
        ("pipeline_no_zero/run", "layer_05-*"),
    ],
)
def test_losing_the_last_rank(mount, jobs, source, path, files):
    """But for the first, only the checkpoint before shows it."""
    run = shutil.copytree(jobs / path, source / "copy")
    for file in newest(run).glob(files):
        file.unlink()
    tree = mount(run)
    assert_view(tree / "@fp32/latest", answer(jobs / path, 1))
    assert_view_fails(tree, f"@fp32/{newest(run).name}", "lacks")


def test_fewer_ranks_with_the_same_tensors_are_complete(mount, jobs, source):
    stored = jobs / "safetensors_pieces/run"
    run = shutil.copytree(stored, source / "copy")
    want = answer(stored, 1)
    places = {name: {"saved_offsets": [0] * tensor.dim()} for name, tensor in want.items()}
    (run / "step_3").mkdir()
    path = run / "step_3/shard-00001-model-00001-of-00001.safetensors"
    save_file(want, path, {"DCP_SHARDING_INFO": json.dumps(places)})
    assert_view(mount(run) / "@fp32/latest", want)


def test_a_universal_checkpoint_completes_when_its_last_parameter_arrives(mount, jobs, source):
    stored = jobs / "universal_stage2/universal"
    run = shutil.copytree(stored, source / "copy")
    late = newest(run) / "zero/up.bias/fp32.pt"
    late.unlink()
    tree = mount(run)
    assert (tree / "@latest").resolve().name == "global_step1_universal"
    shutil.copy(stored / late.relative_to(run), late)
    wait_until(lambda: (tree / "@latest").resolve().name == "global_step2_universal", 60)


def first_piece(model):
    maps = model["universal_checkpoint_info"]["affine_map"]["params"]
    return maps[r"^net\.gate_up\.weight$"]["ranks"][1]["pieces"][0]


def set_info(**items):
    return lambda model: model["universal_checkpoint_info"].update(items)


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("no affine_map", set_info(affine_map={"version": 2, "params": {}})),
        ("unsupported_parameter", set_info(autotp_unsupported_parameter_patterns={"^a$": "why"})),
        ("nothing records how", set_info(affine_map={"version": 1, "params": {}})),
        ("scaled", lambda model: first_piece(model).update(scale=0.5)),
        (
            "not as the affine_map says",
            lambda model: first_piece(model).update(dest=[999, [12, 1]]),
        ),
        ("overlap or leave a gap", lambda model: first_piece(model).update(source=[12, [12, 1]])),
        ("ds_autoep_layers", lambda model: model.update(ds_autoep_layers=[{}])),
    ],
)
def test_slices_that_are_not_described_are_refused(mount, jobs, source, words, change):
    run = shutil.copytree(jobs / "autotp/run", source / "copy")
    edit(run / "global_step2/mp_rank_00_model_states.pt", change)
    assert_view_fails(mount(run), "@fp32/latest", words)


def test_a_pipeline_whose_layers_are_cut_is_refused(mount, jobs, run):
    tag = shutil.copytree(jobs / "pipeline_no_zero/run/global_step2", run / "global_step2")
    for layer in list(tag.glob("layer_*")):
        for number in 0, 1:
            shutil.copy(layer, tag / layer.name.replace("-", f"-model_{number:02}-"))
        layer.unlink()
    assert_view_fails(mount(run), "@fp32/latest", "pipeline and tensor parallel")
