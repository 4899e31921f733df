"""On a shared mount, nothing is more readable than what it is made of."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from support.commands import ABSENT, DENIED, assert_fails
from support.files import into_tar
from support.mount import environment, mounted, program, run_ckptfs, wait_until
from support.runs import cut, save, save_files, save_folder, weights, write
from support.s3 import CREDENTIALS

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

LAB = 61000
SCORE = 0.123456


@dataclass
class User:
    uid: int
    groups: tuple = ()

    def run(self, *command):
        ids = {"user": self.uid, "group": self.uid, "extra_groups": self.groups}
        return subprocess.run(
            command, **ids, env=environment(), capture_output=True, text=True, timeout=60
        )

    def may_read(self, path):
        result = self.run("cksum", path)
        assert result.returncode == 0 or "Permission denied" in result.stderr, result.stderr
        return result.returncode == 0


ADA, BOB, EVE = User(60001, (LAB,)), User(60002, (LAB,)), User(60003)


def give(path, mode, owner=ADA):
    os.chown(path, owner.uid, LAB)
    path.chmod(mode)
    return path


def readers(path):
    return [user for user in (ADA, BOB, EVE) if user.may_read(path)]


@pytest.fixture
def public():
    """A folder that anyone may enter, with the program in it."""
    mask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="ckptfs-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        os.chmod(shutil.copy(program(), Path(name) / "ckptfs"), 0o755)
        yield Path(name)
    os.umask(mask)


@pytest.fixture
def run(public):
    (public / "source/run").mkdir(parents=True)
    return public / "source/run"


@pytest.fixture
def share(public):
    with contextlib.ExitStack() as stack:

        def start(*arguments, env=None):
            work = Path(tempfile.mkdtemp(dir=public))
            work.chmod(0o755)
            return stack.enter_context(mounted(work, ["-o", "allow_other", *arguments], env))

        yield start


def save_public(folder, step):
    for path in save_folder(folder, weights(step)).iterdir():
        path.chmod(0o644)
    return folder


@pytest.mark.parametrize(("mode", "want"), [(0o600, [ADA]), (0o640, [ADA, BOB])])
@pytest.mark.parametrize("form", ["file", "weights", "folder", "tar"])
def test_what_is_derived_from_a_private_checkpoint(share, run, form, mode, want):
    if form == "file":
        save_files(run, [1, 2])
        stored = give(run / "checkpoint-2.pth", mode).name
    else:
        folder = [save_public(run / f"{step:06}", step) for step in (1, 2)][1]
        stored = "000002/model.safetensors"
        if form == "folder":
            give(folder, mode | (mode & 0o444) >> 2)
        else:
            give(into_tar(folder) if form == "tar" else run / stored, mode)
    tree = share(run.parent) / "run"
    for name in (
        stored,
        "fp32/latest/model.safetensors",
        "weights/2/bf16/checkpoint.pt",
        "avg/last-2/view.json",
        "avg/1+2/pytorch_model.bin",
        "@index.json",
    ):
        assert readers(tree / name) == want, name
    assert readers(tree / "fp32/1/model.safetensors") == [ADA, BOB, EVE]


@pytest.mark.parametrize("form", ["files", "tar"])
@pytest.mark.parametrize("closed", ["000001", "000001/model.safetensors"])
def test_a_checkpoint_stays_private_once_it_is_evicted(share, run, s3, bucket, form, closed):
    for step in 1, 2, 3:
        save_public(run / f"{step:06}", step)
    for path in run / "000001", *(run / "000001").iterdir():
        os.chown(path, ADA.uid, LAB)
    give(run / closed, 0o700)
    uploads = "--writable", f"--upload={bucket.url()}", f"--upload-format={form}", "--keep-local=1"
    sources = f"--s3-endpoint={s3.endpoint}", run.parent, bucket.url()
    tree = share(*uploads, *sources, env=CREDENTIALS)
    assert run_ckptfs("sync", tree.path).returncode == 0
    wait_until(lambda: not (run / "000001").exists(), 60)
    for each in tree, share(sources[0], bucket.url(), env=CREDENTIALS):
        assert readers(each / "run/000001/model.safetensors") == [ADA]
        assert readers(each / "run/@fp32/1/model.safetensors") == [ADA]
        assert readers(each / "run/000002/model.safetensors") == [ADA, BOB, EVE]
        if form == "tar":
            assert not EVE.may_read(each / "run/000001.tar")


@pytest.mark.parametrize(
    ("form", "closed"), [("files", "source/run"), ("tar", "source/run"), ("files", "source")]
)
def test_what_is_saved_in_a_private_folder_is_private_on_other_nodes(
    share, run, public, s3, bucket, form, closed
):
    save_public(run / "000001", 1)
    save_files(run / "files", [1])
    write(run / "params.yaml")
    give(public / closed, 0o750)
    endpoint = f"--s3-endpoint={s3.endpoint}"
    uploads = f"--upload={bucket.url()}", f"--upload-format={form}"
    saver = share(endpoint, *uploads, run.parent, env=CREDENTIALS)
    assert run_ckptfs("sync", saver.path).returncode == 0
    tree = share(endpoint, bucket.url(), env=CREDENTIALS) / "run"
    for name in "000001/model.safetensors", "params.yaml", "files/checkpoint-1.pth":
        assert readers(tree / name) == [ADA, BOB], name
    assert readers(tree / "fp32/1/model.safetensors") == [ADA, BOB]
    assert [user.run("ls", tree).returncode == 0 for user in (BOB, EVE)] == [True, False]


@pytest.mark.parametrize("form", ["files", "tar"])
@pytest.mark.parametrize("closed", ["team", "team/run", "team/run/000001"])
def test_a_chmod_after_the_upload_reaches_other_nodes(share, run, s3, bucket, form, closed):
    save_public(run / "team/run/000001", 1)
    endpoint = f"--s3-endpoint={s3.endpoint}"
    uploads = f"--upload={bucket.url()}", f"--upload-format={form}", "--keep-local=0"
    saver = share(endpoint, *uploads, run, env=CREDENTIALS)

    def readers_elsewhere():
        assert run_ckptfs("sync", saver.path).returncode == 0
        tree = share(endpoint, bucket.url(), env=CREDENTIALS)
        return readers(tree / "team/run/000001/model.safetensors")

    assert readers_elsewhere() == [ADA, BOB, EVE]
    assert not (run / "team/run/000001").exists()
    give(saver / closed, 0o750)
    assert readers_elsewhere() == [ADA, BOB]
    assert run_ckptfs("prune", "--removed", "--yes", saver.path).returncode == 0
    assert readers_elsewhere() == [ADA, BOB]
    (saver / closed).chmod(0o755)
    is_tar = form == "tar" and closed.endswith("1")
    assert readers_elsewhere() == ([ADA, BOB] if is_tar else [ADA, BOB, EVE])


@pytest.mark.parametrize("name", ["new", "old", "more/new"])
def test_writing_into_a_private_folder_does_not_open_it(share, run, public, name):
    write(public / "second/closed/more/old")
    write(public / "second/closed/old")
    give(public / "second/closed", 0o750)
    tree = share("--writable", run, public / "second")
    with (tree / "closed" / name).open("a") as file:
        file.write("secret")
    assert readers(tree / "closed" / name) == readers(run / "closed" / name) == [ADA, BOB]


def test_the_owner_of_an_archive_reads_its_private_members(share, run):
    folder = save_public(run / "000001", 1)
    (folder / "model.safetensors").chmod(0o600)
    give(into_tar(folder), 0o644)
    tree = share(run)
    assert readers(tree / "000001/model.safetensors") == [ADA]
    assert readers(tree / "fp32/1/model.safetensors") == [ADA]


def test_the_mean_of_two_users_private_checkpoints_is_for_neither(share, run):
    save_files(run, [1, 2])
    give(run / "checkpoint-1.pth", 0o600, ADA)
    give(run / "checkpoint-2.pth", 0o600, BOB)
    assert readers(share(run) / "avg/all/model.safetensors") == []


@pytest.mark.parametrize("closed", ["tokenizer", "tokenizer/more", "tokenizer/more/vocab.txt"])
def test_a_view_opens_no_subfolder_that_it_carries(share, run, closed):
    write(save_public(run / "000001", 1) / "tokenizer/more/vocab.txt")
    give(run / "000001" / closed, 0o700)
    assert readers(share(run) / "fp32/1/tokenizer/more/vocab.txt") == [ADA]


@pytest.mark.parametrize("closed", ["models", "models/base", "models/base/model.safetensors"])
def test_an_adapter_opens_no_private_base(share, run, closed):
    base = run.parent / "models/base"
    save(base / "model.safetensors", {"layer.weight": torch.ones(2, 2)}).chmod(0o644)
    write(base / "config.json", "{}")
    factors = {f"base_model.model.layer.lora_{side}.weight": torch.zeros(2, 2) for side in "AB"}
    save(run / "checkpoint-1/adapter_model.safetensors", factors).chmod(0o644)
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["layer"]}
    settings["base_model_name_or_path"] = str(base)
    write(run / "checkpoint-1/adapter_config.json", json.dumps(settings))
    give(run.parent / closed, 0o700)
    view = share(run.parent) / "run/weights/1"
    assert readers(view / "adapter_model.safetensors") == [ADA, BOB, EVE]
    for name in "model.safetensors", "config.json", "bf16/model.safetensors":
        assert readers(view / "merged" / name) == [ADA]


def test_a_key_opens_no_private_file(share, run):
    folder = save_public(run / "000001", 1)
    give(save(folder / "a/b/c/net.pt", {"net": weights(2)}), 0o600)
    assert readers(share("--weights-key=a/b/c/net.pt:net", run) / "fp32/1/checkpoint.pt") == [ADA]


def test_a_link_opens_no_private_folder(share, run, public):
    secret = save(public / "home/secret.pth", weights(1))
    give(secret.parent, 0o700)
    (run / "checkpoint-1.pth").symlink_to(secret)
    (run / "notes").symlink_to(secret)
    tree = share(run)
    assert readers(tree / "fp32/1/model.safetensors") == [ADA]
    for name in "checkpoint-1.pth", "notes":
        assert_fails(EVE.run(public / "ckptfs", "ls", tree / name), DENIED, "denied")


@pytest.mark.parametrize("options", [[], ["--writable"]])
@pytest.mark.parametrize("closed", ["second", "second/run", "second/run/logs"])
def test_a_public_folder_does_not_open_its_private_namesake(share, run, public, options, closed):
    write(run / "logs/open")
    write(public / "second/run/logs/secret")
    give(public / closed, 0o700)
    assert readers(share(*options, run.parent, public / "second") / "run/logs/secret") == [ADA]


@pytest.mark.parametrize("closed", ["second", "second/logs"])
def test_a_local_folder_lists_no_names_of_its_private_namesake(share, run, public, closed):
    write(run / "logs/open")
    write(public / "second/logs/secret")
    give(public / closed, 0o700)
    tree = share("--writable", run, public / "second")
    assert ADA.run("ls", tree / "logs").stdout.split() == ["open", "secret"]
    assert EVE.run("ls", tree / "logs").stdout.split() == ["open"]
    assert "secret" not in EVE.run(public / "ckptfs", "ls", tree / "logs").stdout


@pytest.mark.parametrize("name", ["", "under/here"])
def test_the_top_of_a_source_counts(share, run, name):
    write(run / "file")
    give(run, 0o750)
    assert readers(share(f"{name}={run}" if name else run) / name / "file") == [ADA, BOB]


@pytest.mark.parametrize("name", ["", "under"])
def test_the_top_of_a_source_on_hdfs_counts(share, hdfs_folder, name):
    hdfs_folder.put("closed/file", b"text")
    source = f"{name}=" * bool(name) + hdfs_folder.url("closed")
    assert readers(share(source) / name / "file") == [ADA, BOB, EVE]
    hdfs_folder.call("PUT", "SETPERMISSION", "closed", permission="700")
    assert readers(share(source) / name / "file") == []


def test_renaming_a_private_file_does_not_make_it_ones_own(share, run, public):
    run.chmod(0o777)
    give(write(public / "second/secret"), 0o600)
    tree = share("--writable", run, public / "second")
    assert EVE.run("mv", tree / "secret", tree / "mine").returncode == 0
    assert readers(tree / "mine") == [ADA]


def test_commands_tell_only_what_the_user_could_read(share, run, public):
    for step in 1, 2, 3:
        folder = save_public(run / f"{step:06}", step)
        save(folder / "state.pth", {"val_loss": SCORE if step == 2 else 1.0})
    save(run / "000003/model.safetensors", {"secret_layer": torch.ones(1)})
    cut(write(run / "000004/secret_name.pt", (run / "000001/state.pth").read_bytes()))
    give(run / "000003/model.safetensors", 0o644)
    for step in 2, 3, 4:
        give(run / f"{step:06}", 0o700)
    save_files(run.parent / "closed", [77])
    give(run.parent / "closed", 0o700)
    tree = share(run.parent)
    with pytest.raises(OSError):
        (tree / "run/fp32/4/model.safetensors").read_bytes()

    def ask(user, command, path):
        return user.run(public / "ckptfs", command, tree / path, "--json")

    paths = "run run/latest run/best run/000002 run/000004 run/000004/no run/@index.json closed/no"
    views = "run/fp32/latest run/avg/1+3 run/avg/1+3/bf16 run/fp32/4 run/avg/best-2 run/avg/last-9"
    questions = [
        (command, path)
        for command in ("ls", "explain", "resolve")
        for path in ["", "closed/latest", *paths.split(), *views.split()]
    ]
    secrets = str(SCORE), "secret_layer", "secret_name", "checkpoint-77"
    for user, want in (ADA, set(secrets)), (EVE, set()):
        answers = [ask(user, *question) for question in [*questions, ("status", "")]]
        assert all(answer.returncode >= 0 for answer in answers)
        told = "".join(answer.stdout + answer.stderr for answer in answers)
        assert {secret for secret in secrets if secret in told} == want

    rows = json.loads(ask(EVE, "ls", "run").stdout)["checkpoints"]
    assert [row["private"] for row in rows] == [False, True, True, True]
    assert json.loads(ask(EVE, "ls", "run/fp32/1").stdout)["tensors"]
    assert json.loads(ask(EVE, "explain", "run/000001").stdout)["complete"]
    assert json.loads(ask(EVE, "resolve", "run/latest").stdout)["resolved"] == "run/000003"
    assert ask(EVE, "resolve", "run/fp32/9").returncode == ABSENT
    assert ask(EVE, "resolve", "closed/latest").returncode == DENIED
    for command in "ls", "explain", "status":
        assert EVE.run(public / "ckptfs", command, tree / "run").returncode == 0


def test_a_sweep_names_nothing_in_a_private_run(share, run, public):
    for name, loss in {"open": 0.5, "plain": 0.75, "closed": SCORE}.items():
        for step in (777, 778) if name == "closed" else (1, 2):
            save(
                run / f"{name}/step_{step}.pt",
                {"model": weights(step), "val_loss": loss + step % 2},
            )
    give(run / "closed", 0o750)
    sweep = share(run).path
    for name in "@best", "@fp32/best", "@avg/all":
        assert "778" in os.readlink(sweep / name)
        assert "778" in BOB.run("readlink", sweep / name).stdout
        assert "Permission denied" in EVE.run("readlink", "-v", sweep / name).stderr
        assert_fails(EVE.run(public / "ckptfs", "resolve", sweep / name), DENIED)
    assert EVE.run("readlink", sweep / "@best-by-val_loss.max").stdout == "plain/step_1.pt\n"
    for command, name in ("ls", "."), ("explain", "@best"), ("explain", "@best-by-val_loss.max"):
        told = EVE.run(public / "ckptfs", command, "--json", sweep / name)
        assert told.returncode == 0 and "step_77" not in told.stdout and "0.1234" not in told.stdout
    for user, want in (BOB, ["closed", "open", "plain"]), (EVE, ["open", "plain"]):
        table = json.loads(user.run(public / "ckptfs", "ls", "--json", sweep).stdout)["sweep"]
        assert [each["name"] for each in table["runs"]] == want


@pytest.mark.parametrize("inner", ["closed", "closed/checkpoints"])
def test_a_sweep_confirms_no_guess_at_a_private_run(share, run, public, inner):
    long = "x" * 240
    for name, loss in {inner: SCORE, "open": 0.5, long: 0.75}.items():
        save(run / name / "step_7.pt", {"model": weights(1), "val_loss": loss})
    give(run / "closed", 0o750)
    sweep = share(run).path
    spelled = inner.replace("/", "%2F") + "%2Fstep_7.pt"
    hashed = os.readlink(sweep / "@avg/all")
    assert hashed.startswith("all~")
    for right, wrong in (
        (f"@fp32/{spelled}", f"@fp32/{spelled.replace('7', '8')}"),
        (f"@fp32/{spelled}", "@fp32/closed%2Fother%2Fstep_7.pt"),
        (f"@avg/{spelled}+open%2Fstep_7.pt", "@avg/closed%2Fstep_8.pt+open%2Fstep_7.pt"),
        (f"@avg/{hashed}", "@avg/all~000000000000"),
    ):
        assert BOB.may_read(sweep / right / "model.safetensors")  # Now the kernel knows the name.
        assert "No such file" in BOB.run("stat", sweep / wrong).stderr
        told = []
        for name in right, wrong:
            assert "Permission denied" in EVE.run("stat", sweep / name).stderr
            assert_fails(EVE.run(public / "ckptfs", "resolve", sweep / name), DENIED)
            answer = EVE.run(public / "ckptfs", "explain", sweep / name)
            told.append((answer.stdout + answer.stderr).replace(name, ""))
        assert told[0] == told[1]
    assert EVE.may_read(sweep / "@fp32/open%2Fstep_7.pt/model.safetensors")
