"""ls, explain, resolve, get and prune, given a local folder or an address."""

import os
import shutil

import pytest

from support import ROOT
from support.commands import ABSENT, DENIED, NO_MOUNT, SOURCE, USAGE, refused, report, text
from support.faults import Canned, Only, Unavailable
from support.files import into_tar
from support.runs import assert_view, cut, names, save, save_checkpoint, weights, write
from support.s3 import CREDENTIALS, Bucket
from support.tensors import mean
from support.uploads import Withheld, contents, stored_names
from support.web import File, web_site

SAMPLES = ROOT / "tests/samples/runs"
FORBIDDEN = Canned(403, "<Error><Code>AccessDenied</Code></Error>")


@pytest.fixture(autouse=True)
def own_home(request, tmp_path, monkeypatch):
    """The servers start first, since their scripts keep what they install in the real one."""
    for server in {"s3", "node", "s3_node", "publish"} & {*request.fixturenames}:
        request.getfixturevalue(server)
    for kind in "CACHE", "STATE":
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind.lower()))


@pytest.fixture
def keys(proxy):
    return {"env": {**CREDENTIALS, "AWS_ENDPOINT_URL": proxy.endpoint()}}


@pytest.fixture(params=["local", "s3"])
def publish(request, source):
    """Gives the address of `source`, and what a command needs to reach it."""
    if request.param == "local":
        return lambda: (str(source), {})
    bucket, keys = request.getfixturevalue("bucket"), request.getfixturevalue("keys")
    return lambda: (bucket.upload(source, "team/runs"), keys)


def save_scored(run):
    """The best is step 2, and by `other` step 1."""
    for step, loss in enumerate([0.5, 0.1, 0.4, 0.3, 0.6], 1):
        state = {"model": weights(step), "val_loss": loss, "other": float(step)}
        save(run / f"step-{step}.pt", state)


def test_answers_are_those_of_a_mount(mount, source, publish, tmp_path):
    shutil.copytree(SAMPLES, source, dirs_exist_ok=True)
    tree, (top, how) = mount(source), publish()

    def rows(*arguments, **options):
        keys = "name", "step", "size", "metric", "complete"
        answer = report("ls", *arguments, **options)
        return [[each[key] for key in keys] for each in answer["checkpoints"]]

    assert rows(f"{top}//exp2/../exp1/", **how) == rows(tree / "exp1")
    for path in "latest", "avg/last-2/bf16", "000100", "000200/model.safetensors":
        want = report("ls", tree / f"exp1/{path}")["tensors"]
        assert report("ls", f"{top}/exp1/{path}", **how)["tensors"] == want
    why = report("explain", f"{top}/exp1/latest/", **how)["links"][0]
    assert (why["target"], why["passed_over"][0]["name"]) == ("000300", "000400")
    assert report("explain", f"{top}/exp1/lates", **how)["nearest"] == "latest"
    for path, want in {
        "latest/": "000300",
        "best/model.safetensors": "000200/model.safetensors",
        "avg/last-2": "avg/200+300",
        "000100": "000100.tar",
        "000100.tar/model.safetensors": "000100.tar/model.safetensors",
    }.items():
        assert text("resolve", f"{top}/exp1/{path}", **how) == f"{top}/exp1/{want}\n"
    refused(ABSENT, "", "resolve", f"{top}/exp1/000900", **how)
    for number, path in enumerate(["latest/", "000100.tar", "avg/200+300"]):
        text("get", f"{top}/exp1/{path}", tmp_path / f"copy{number}", **how)
        got, want = tmp_path / f"copy{number}", tree / f"exp1/{path.removesuffix('.tar')}"
        assert (got / "model.safetensors").read_bytes() == (want / "model.safetensors").read_bytes()
    refused(1, "--allow-incomplete", "get", f"{top}/exp1/000400", tmp_path / "cut", **how)


def test_settings_above_the_path_count(source, publish):
    save_scored(source / "a/b/c/run")
    write(source / "ckptfs.conf", "metric = other:min")
    top, how = publish()
    assert text("resolve", f"{top}/a/b/c/run/best", **how).endswith("/step-1.pt\n")
    plan = report("prune", "--keep-last=1", f"{top}/a/b/c/run", **how)
    assert [each["path"][-4] for each in plan["saves"]] == ["2", "3", "4"]


def test_relative_paths_and_options(mount, source, run, tmp_path):
    save_scored(run)
    (tmp_path / "short").symlink_to(run)
    assert report("ls", cwd=run)["latest"] == "step-5.pt"
    assert text("resolve", "latest", cwd=run) == f"{run}/step-5.pt\n"
    assert text("resolve", "short/../run/best", cwd=tmp_path) == f"{run}/step-2.pt\n"
    assert text("resolve", "--metric=other:min", run / "best") == f"{run}/step-1.pt\n"
    text("get", "short/avg/last-2", "mean", cwd=tmp_path)
    assert_view(tmp_path / "mean", mean([weights(4), weights(5)]))
    save(tmp_path / "more/run/step-6.pt", {"model": weights(6)})
    config = write(tmp_path / "my.conf", f"source = {source}\nsource = {tmp_path}/more\nwritable")
    assert text("resolve", f"--config={config}", "run/latest") == "run/step-6.pt\n"
    refused(USAGE, "one place", "prune", f"--config={config}", "--keep-last=1", "run")
    refused(USAGE, "leave out --metric", "ls", "--metric=other", mount(source) / "run")
    refused(USAGE, "local path as DEST", "get", run, "s3://bucket/run")


def test_a_missing_mount_is_not_a_missing_checkpoint(source, run):
    for path in "latest", "exp1/latest", "exp1":
        refused(NO_MOUNT, "is mounted", "resolve", run / path)
    refused(NO_MOUNT, "is mounted", "resolve", source / "other/latest")
    write(run / "config.yaml")
    refused(ABSENT, "", "resolve", run / "latest")


def test_an_outage_is_not_a_missing_checkpoint(bucket, run, proxy, keys):
    save_scored(run)
    top = bucket.upload(run, "team/run")
    refused(ABSENT, "", "resolve", bucket.url("team/new/latest"), **keys)
    refused(SOURCE, "", "resolve", "s3://no-such-bucket/run/latest", **keys)
    for pattern, code in ("", SOURCE), ("prefix=team%2Frun", 1):
        proxy.inject(Only(Unavailable(), pattern))
        refused(code, "SlowDown", "resolve", "--timeout=1", f"{top}/latest", **keys)


def test_keys_that_open_only_a_prefix(bucket, run, proxy, keys):
    save_scored(run)
    top = bucket.upload(run, "home/ada/run")
    settings = top.replace("s3://", f"s3://endpoint={proxy.endpoint()}@")
    for closed in "^(?!.*home%2Fada).*list-type", "prefix=home%2F(&|$)":
        proxy.inject(Only(FORBIDDEN, closed))
        assert text("resolve", f"{settings}/latest", **keys) == f"{settings}/step-5.pt\n"
    proxy.inject(Only(FORBIDDEN, "^(?!.*run%2F[a-z]).*list-type"))
    for name in "latest", "step-9":
        refused(DENIED, "AccessDenied", "resolve", f"{top}/{name}", **keys)


def test_a_file_on_a_web_server(run, tmp_path):
    folder = save_checkpoint(run, 1)
    model = (folder / "model.safetensors").read_bytes()
    into_tar(folder)
    with web_site() as site:
        file = site.add("/files/model.safetensors", File(model))
        tar = site.add("/files/checkpoint-1.tar", File((run / "checkpoint-1.tar").read_bytes()))
        for address in f"{file}?key=a/b", tar, f"{tar}/model.safetensors":
            assert len(report("ls", address)["tensors"]) == 4
        assert text("resolve", f"{tar}/") == f"{tar}\n"
        text("get", f"{tar}/model.safetensors", tmp_path / "copy")
        refused(USAGE, "nothing can be deleted", "prune", "--keep-last=1", tar)
    assert (tmp_path / "copy").read_bytes() == model


def test_prune_of_an_address_goes_by_the_records(node, request, tmp_path):
    files, scratch = node.store.files, tmp_path / "scratch"
    scratch.mkdir()
    env = request.getfixturevalue("keys")["env"] if isinstance(files, Bucket) else {}
    how, address = {"env": {**env, "TMPDIR": str(scratch)}}, f"{files.url()}/run"
    run = node.mount() / "run"
    for step in 1, 2, 3:
        save_checkpoint(run, step)
    node.sync()
    before = stored_names(files)
    assert len(report("prune", "--keep-last=1", address, **how)["saves"]) == 2
    assert stored_names(files) == before
    assert "Deleted 2 saves" in text("prune", "--keep-last=1", "--yes", f"{address}/", **how)
    assert stored_names(files) == {name for name in before if "checkpoint-3" in name}
    node.sync()
    assert stored_names(files) == {name for name in before if "checkpoint-3" in name}
    assert text("resolve", f"{address}/latest", **how) == f"{address}/checkpoint-3\n"
    assert not names(scratch)


def test_a_save_on_its_way_is_neither_shown_nor_pruned(s3_node, keys):
    run, files = s3_node.mount() / "run", s3_node.store.files
    save_checkpoint(run, 1)
    s3_node.sync()
    s3_node.store.inject(Withheld("checkpoint-2/optimizer.pt"))
    save_checkpoint(run, 2)
    assert s3_node.try_sync("--timeout=1").returncode == 1
    before, address = stored_names(files), files.url("run")
    assert report("prune", "--keep-last=0", "--removed", "--yes", address, **keys)["saves"] == []
    assert stored_names(files) >= before
    refused(ABSENT, "", "resolve", f"{address}/checkpoint-2/model.safetensors", **keys)


def test_prune_of_a_local_folder(run, tmp_path):
    for step in range(1, 9):
        save_checkpoint(run, step)
    into_tar(run / "checkpoint-1")
    (run / "keep").symlink_to("checkpoint-2")
    cut(run / "checkpoint-3/model.safetensors")
    elsewhere = shutil.move(run / "checkpoint-4", tmp_path / "elsewhere")
    (run / "checkpoint-4").symlink_to(elsewhere)
    (run / "checkpoint-5/data").symlink_to(elsewhere)
    (run / "checkpoint-8/base").symlink_to("../checkpoint-6")
    before, outside = names(run), contents(elsewhere)
    assert len(report("prune", "--keep-last=1", run)["saves"]) == 4
    assert names(run) == before
    text("prune", "--keep-last=1", "--yes", ".", cwd=run)
    assert names(run) == {"keep", *(f"checkpoint-{step}" for step in (2, 3, 6, 8))}
    assert contents(elsewhere) == outside


def test_prune_keeps_what_stored_aliases_link_to(run):
    for step in range(1, 6):
        save_checkpoint(run, step)
    into_tar(run / "checkpoint-1")
    for name, target in {"release": "1.tar", "best": "2", "latest": "3"}.items():
        (run / name).symlink_to(f"checkpoint-{target}")
    before = names(run)
    text("prune", "--keep-last=0", "--yes", run)
    assert before - names(run) == {"checkpoint-4"}


def test_prune_keeps_out_of_a_folder_that_is_uploaded(s3_node):
    s3_node.mount()
    save_scored(s3_node.local / "run")
    command = "prune", "--keep-last=1", "--yes", s3_node.local / "run"
    refused(USAGE, "through that mount", *command)
    s3_node.tree.abort()
    refused(USAGE, "through that mount", *command, f"--upload={s3_node.store.files.url()}")
    state = {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}
    s3_node.store.mount(f"--upload={s3_node.store.files.url()}", s3_node.local, env=state).abort()
    refused(USAGE, "through that mount", *command)
    assert len(names(s3_node.local / "run")) == 5
