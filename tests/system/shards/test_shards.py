"""DeepSpeed and FSDP write the shards, and their own converters give the answers."""

import shutil

import accelerate
import lightning
import pytest
import torch

from support.files import into_tar
from support.mount import MEMORY_LIMIT
from support.runs import assert_absent, assert_view, assert_view_fails, cut, names, size_of
from support.shard_models import ZERO_JOBS, Net, batch, run_jobs
from support.tensors import assert_same, cast, load, mean

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

OTHER_JOBS = [
    *("zero_large", "zero_accelerate", "zero_lightning", "zero_renamed"),
    *("fsdp1", "fsdp2", "fsdp2_large", "torchtitan", "grids"),
]


class Lit(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.net = Net(width=width)

    def training_step(self, ids):
        return self.net(ids)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Has a folder for each job of shard_jobs.py. Tests copy what they change."""
    folder = tmp_path_factory.mktemp("jobs")
    trainer = lightning.Trainer(max_steps=1, barebones=True, accelerator="cpu")
    trainer.fit(Lit(width=7), torch.utils.data.DataLoader(batch(0)))
    trainer.save_checkpoint(folder / "lightning.ckpt")
    yield run_jobs(folder, *ZERO_JOBS, *OTHER_JOBS)
    shutil.rmtree(folder)


def answer(job, name="answer.pt"):
    return torch.load(job / name, weights_only=False)


def zero_answer(job, name="answer.pt"):
    want = cast(answer(job, name), torch.float32)
    if job.name in ("stage1", "stage1-bf16"):
        # Here zero_to_fp32 loses the frozen parameters.
        dtype = torch.bfloat16 if "bf16" in job.name else torch.float32
        frozen = Net().frozen.to(dtype).float().state_dict(prefix="frozen.")
        assert not frozen.keys() & want.keys()
        return {**want, **frozen}
    return want


@pytest.mark.parametrize("job", ZERO_JOBS)
def test_zero(mount, jobs, job):
    tree = mount(jobs / job / "run")
    want, earlier = zero_answer(jobs / job), zero_answer(jobs / job, "earlier.pt")
    assert (tree / "latest").read_text() == "global_step2"
    assert_view(tree / "@fp32/latest", want)
    assert_view(tree / "@weights/latest", want)
    assert_view(tree / "@fp32/latest/bf16", cast(want, torch.bfloat16))
    assert_view(tree / "@avg/last-2", mean([earlier, want]))
    saved = torch.load(tree / "@fp32/latest/checkpoint.pt", weights_only=True)
    assert_same(saved.pop("module"), want)
    assert saved == {"global_steps": 2, "val_loss": 0.2} | {
        key: saved[key] for key in ("skipped_steps", "global_samples")
    }


@pytest.mark.parametrize("stage", [2, 3])
def test_a_module_under_two_names_has_both(mount, jobs, stage):
    want = zero_answer(jobs / "zero_renamed", f"{stage}.pt")
    want |= {f"again.{name}": want[f"up.{name}"] for name in ("weight", "bias")}
    assert_view(mount(jobs / "zero_renamed/run") / f"fp32/{stage}", want)


def test_best_by_the_client_state(mount, jobs):
    tree = mount("--metric=val_loss", jobs / "stage3-subgroups/run")
    assert_view(tree / "@fp32/best", zero_answer(jobs / "stage3-subgroups", "earlier.pt"))


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize(
    ("job", "file"),
    [
        ("stage2-11-ranks", "zero_pp_rank_10_mp_rank_00_optim_states.pt"),
        ("stage2-11-ranks", "zero_pp_rank_0_mp_rank_00_optim_states.pt"),
        ("stage2-11-ranks", "mp_rank_00_model_states.pt"),
        ("stage3-subgroups", "zero_pp_rank_3_mp_rank_00_model_states.pt"),
    ],
)
def test_zero_with_a_file_amiss(mount, jobs, source, job, file, fault):
    run = shutil.copytree(jobs / job / "run", source / "run")
    fault(run / "global_step2" / file)
    tree = mount(run)
    assert (tree / "@latest").resolve().name == "global_step1"
    assert_view_fails(tree, "@fp32/2", file)


def test_accelerate_loads_a_tar_on_s3(mount_s3, bucket, jobs, source):
    run = shutil.copytree(jobs / "zero_accelerate/run", source / "run")
    into_tar(run / "000100")
    url = bucket.upload(source, "source")
    assert_absent(mount_s3(url) / "run/000100/model.safetensors")
    folder = mount_s3("--inline-fp32", url) / "run/000100"
    assert "model.safetensors" in names(folder)
    model = accelerate.load_checkpoint_and_dispatch(Net(seed=1), str(folder))
    assert_same(model.state_dict(), answer(jobs / "zero_accelerate"))


def test_deepspeed_resumes_from_s3(mount_s3, bucket, jobs, tmp_path):
    tree = mount_s3(bucket.upload(jobs / "stage3-subgroups/run", "run"))
    (tmp_path / "zero_resume").mkdir()
    (tmp_path / "zero_resume/run").symlink_to(tree.path)
    run_jobs(tmp_path, "zero_resume")
    assert_same(answer(tmp_path / "zero_resume"), answer(jobs / "stage3-subgroups"))


def test_lightning_loads_the_merged_checkpoint(mount, jobs):
    tree = mount(jobs / "zero_lightning/run")
    module = Lit.load_from_checkpoint(tree / "fp32/latest/checkpoint.pt")
    assert_same(module.state_dict(), zero_answer(jobs / "zero_lightning"))


@pytest.mark.parametrize("job", ["zero_large", "fsdp2_large"])
def test_the_moments_stay_on_s3_within_the_memory_limit(mount_s3, bucket, proxy, jobs, job):
    tree = mount_s3(bucket.upload(jobs / job / "run", "run"))
    want = answer(jobs / job)
    want = want.get("model", want)
    assert_same(load(tree / "@fp32/latest/model.safetensors"), want)
    # ZeRO stores the tied head once, and a distributed checkpoint twice.
    stored = size_of(want) - (want["head.weight"].nbytes if job == "zero_large" else 0)
    assert proxy.traffic().fetched < 1.1 * stored
    assert tree.peak_memory() < MEMORY_LIMIT


@pytest.mark.parametrize("job", ["fsdp1", "fsdp2", "grids"])
def test_distributed_checkpoint(mount_anywhere, jobs, job):
    tree, want = mount_anywhere(jobs / job / "run"), answer(jobs / job)
    want = want.get("model", want)
    assert_view(tree / "weights/latest", want)
    assert_view(tree / "fp32/latest", cast(want, torch.float32))


def test_the_mean_of_two_layouts_in_tars(mount_anywhere, jobs, run):
    into_tar(shutil.copytree(jobs / "fsdp1/run/checkpoint-1", run / "checkpoint-1"))
    into_tar(shutil.copytree(jobs / "fsdp2/run/step_1", run / "checkpoint-2"))
    want = mean([answer(jobs / job)["model"] for job in ("fsdp1", "fsdp2")])
    assert_view(mount_anywhere(run) / "avg/last-2", want)


def test_plain_values_of_a_distributed_checkpoint(mount, jobs):
    tree = mount("--metric=val_loss", jobs / "fsdp2/run")
    saved = torch.load(tree / "fp32/best/checkpoint.pt", weights_only=True)
    assert_same(saved.pop("model"), answer(jobs / "fsdp2")["model"])
    assert saved["history"][1].pop("at").tolist() == [1, 2]
    assert saved == {"val_loss": 0.25, "history": [{"note": "first"}, {}]}


def test_torchtitan_keeps_its_model_at_the_top(mount, jobs):
    whole = answer(jobs / "torchtitan")
    want = {name: value for name, value in whole.items() if torch.is_tensor(value)}
    assert_view(mount(jobs / "torchtitan/run") / "fp32/latest", want)


@pytest.mark.parametrize("fault", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
@pytest.mark.parametrize(
    "file",
    [
        "pytorch_model_fsdp_0/.metadata",
        "pytorch_model_fsdp_0/__1_0.distcp",
        "optimizer_0/__0_0.distcp",
    ],
)
def test_distributed_checkpoint_with_a_file_amiss(mount, jobs, run, file, fault):
    for step in 1, 2:
        shutil.copytree(jobs / "fsdp1/run/checkpoint-1", run / f"checkpoint-{step}")
    fault(run / "checkpoint-2" / file)
    tree = mount(run)
    assert (tree / "latest").resolve().name == "checkpoint-1"
    assert_view_fails(tree, "fp32/2", *file.split("/"))


def test_a_shard_of_another_save_is_an_error(mount, jobs, run):
    folder = shutil.copytree(jobs / "fsdp2/run/step_1", run / "step_1")
    shutil.copy(jobs / "fsdp2_large/run/step_1/__1_0.distcp", folder)
    assert_view_fails(mount(run), "fp32/1", "__1_0.distcp")
