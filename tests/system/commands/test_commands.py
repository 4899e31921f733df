"""ls, explain and resolve, and what all subcommands share."""

import os
import shutil
import signal
import subprocess

import pytest
import torch

from support import ROOT
from support.commands import (
    ABSENT,
    NO_MOUNT,
    ODD,
    ODD_SHOWN,
    USAGE,
    on_terminal,
    refused,
    report,
    started,
    text,
)
from support.faults import Canned, Only
from support.mount import mounted
from support.runs import cut, save, save_files, weights, write
from support.stores import READS

COMMANDS = ["ls", "explain", "resolve", "prefetch", "refresh", "status", "get"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """exp1 has steps 100 (a tar), 200 (the best), 300 and 400 (cut short)."""
    with mounted(tmp_path_factory.mktemp("samples"), [ROOT / "tests/samples/runs"]) as tree:
        yield tree


def row(table, name):
    (line,) = [line for line in table.splitlines() if line.startswith(f"{name} ")]
    return line


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_manual_has_every_option(command):
    usage = text(command, "--help")
    assert usage.startswith(f"Usage: ckptfs {command} ")
    assert f"ckptfs {command} " in usage.partition("Example:")[2]
    assert "Exit codes" in usage
    assert f"\n  {command} " in text("--help")
    manual = (ROOT / "docs/reference/commands.md").read_text()
    own = usage.partition("\nOptions")[2].partition("  --source")[0].partition("  --help")[0]
    for line in own.splitlines()[1:]:
        assert f"`{line.split()[0]}`" in manual


def test_wrong_command_lines(samples, tmp_path):
    refused(USAGE, "explain takes PATH", "explain")
    refused(USAGE, "ls takes [PATH]", "ls", samples.path, samples.path)
    refused(USAGE, "did you mean --json", "ls", "--jsno", samples.path)
    refused(USAGE, "ckptfs status --help", "status", "--cache-size=1G", samples.path)
    refused(USAGE, "choose one", "status", "--json", "--prometheus", samples.path)
    refused(USAGE, "did you mean 'ckptfs status'", "stauts", samples.path)
    refused(NO_MOUNT, "not in a ckptfs mount", "status", tmp_path)
    refused(NO_MOUNT, "not in a ckptfs mount", "status", samples / "..")
    refused(NO_MOUNT, "No such file", "explain", tmp_path / "nothing/latest")
    (tmp_path / "loop").symlink_to("loop")
    refused(NO_MOUNT, "symbolic links", "ls", tmp_path / "loop")


def test_output_that_cannot_be_written_is_a_failure(samples):
    with (
        open("/dev/full", "w") as full,
        started("resolve", samples.path, stdout=full, stderr=subprocess.PIPE) as process,
    ):
        assert process.wait(30) == 1
        assert b"No space" in process.stderr.read()


def test_dead_mount_is_named(mount, source):
    tree = mount(source)
    tree.process.send_signal(signal.SIGKILL)
    tree.process.wait()
    refused(NO_MOUNT, "ckptfs unmount", "status", tree / "run")


def test_mount_is_found_however_the_path_is_spelled(samples, tmp_path):
    (tmp_path / "short").symlink_to(os.path.relpath(samples / "exp1", tmp_path))
    want = f"{samples / 'exp1/000300'}\n"
    assert text("resolve", tmp_path / "short/latest") == want
    assert text("resolve", "../exp1//./latest/", cwd=samples / "exp2") == want
    assert text("resolve", "../../mnt/exp1/latest", cwd=samples / "exp2") == want
    assert report("ls", cwd=samples / "exp1")["latest"] == "000300"


def test_ls_of_a_run(samples):
    table = text("ls", samples / "exp1", env={"LC_ALL": "C.UTF-8"})
    assert table.split("\n")[0].split() == [
        "NAME",
        "STEP",
        "SIZE",
        "AGE",
        "METRIC",
        "SOURCE",
        "STATE",
    ]
    assert row(table, "000100").split()[-2:] == [
        str(ROOT / "tests/samples/runs/exp1/000100.tar"),
        "complete",
    ]
    assert row(table, "000200").endswith(" best")
    assert row(table, "000300").endswith(" latest")
    assert "incomplete: model.safetensors: ends before" in row(table, "000400")
    assert " █▁▁ " in row(table, "val_loss")
    assert " #__ " in row(text("ls", samples / "exp1", env={"LC_ALL": "C"}), "val_loss")
    steps = [each["step"] for each in report("ls", samples / "exp1")["checkpoints"]]
    assert steps == [100, 200, 300, 400]


def test_colour_is_for_terminals_that_want_it(samples):
    assert "\x1b[32mlatest\x1b[0m" in on_terminal("ls", samples / "exp1")
    assert "\x1b" not in on_terminal("ls", samples / "exp1", env={"NO_COLOR": "1"})
    assert "\x1b" not in on_terminal("ls", samples / "exp1", env={"TERM": "dumb"})


def test_ls_of_a_folder_shows_its_runs(samples, mount, source, run):
    entries = report("ls", samples.path)["entries"]
    assert [(each["name"], each["kind"], each["latest"]) for each in entries] == [
        ("exp1", "run", "000300"),
        ("exp2", "run", "checkpoint-1600.pth"),
    ]
    save_files(run, [1, 2])
    table = text("ls", mount(source).path)
    assert row(table, "run").split()[:4] == ["run", "run", "2", "checkpoint-2.pth"]


def test_ls_of_tensors(mount, source, run):
    save_files(run, [1, 2])
    tree = mount(source)

    def tensors(path):
        listed = report("ls", tree / "run" / path)["tensors"]
        return {each["name"]: (each["dtype"], each["shape"], each["size"]) for each in listed}

    def expected(state):
        return {k: (str(t.dtype)[6:], list(t.shape), t.nbytes) for k, t in state.items()}

    for path in "checkpoint-1.pth", "latest", "avg/all", "fp32/1/checkpoint.pt":
        assert tensors(path) == expected(weights(1))
    assert tensors("avg/last-2/bf16") == expected(weights(1, torch.bfloat16))
    table = text("ls", tree / "run/latest")
    assert row(table, "body.weight").split() == [
        "body.weight",
        "float32",
        "[37,",
        "19]",
        "2.7",
        "KiB",
    ]
    assert table.endswith("4 tensors, 852 elements, 3.3 KiB, under 'model'\n")


def test_ls_failures(samples):
    refused(ABSENT, "has no nothing", "ls", samples / "exp1/nothing")
    refused(1, "ends before its last tensor", "ls", samples / "exp1/000400")
    refused(1, "neither a torch file nor", "ls", samples / "exp1/params.yaml")


def test_long_run_takes_many_packets_and_a_short_sparkline(mount, source, run):
    first = save(run / "step=0-val_loss=9.0.ckpt", {"state_dict": weights(0)})
    for step in range(1, 300):
        shutil.copy(first, run / f"step={step}-val_loss={9 - step / 100:.2f}.ckpt")
    tree = mount(source)
    assert [each["step"] for each in report("ls", tree / "run")["checkpoints"]] == list(range(300))
    line = row(text("ls", tree / "run", env={"LC_ALL": "C.UTF-8"}), "val_loss").split()[2]
    assert (len(line), line[0], line[-1]) == (48, "█", "▁")
    assert list(line) == sorted(line, reverse=True)
    pinned = text("resolve", tree / "run/avg/all").rstrip()
    assert pinned == os.path.realpath(tree / "run/avg/all")


def test_explain_links(samples):
    latest = report("explain", samples / "exp1/latest")
    assert (latest["kind"], latest["resolved"], latest["complete"]) == (
        "checkpoint",
        "exp1/000300",
        True,
    )
    (link,) = latest["links"]
    assert "highest step, 300" in link["why"]
    assert [each["name"] for each in link["passed_over"]] == ["000400"]
    told = text("explain", samples / "exp1/@fp32/best")
    assert "exp1/@fp32/best -> 000200" in told
    assert "lowest val_loss, 0.600853" in told
    assert report("explain", samples / "exp1/avg/100..300")["links"][0]["passed_over"] == []
    assert "2 complete checkpoints with the lowest" in text("explain", samples / "exp1/avg/best-2")


def test_explain_what_is_there(samples):
    view = text("explain", samples / "exp1/avg/last-2/bf16")
    assert "the mean of the weights, in bfloat16" in view
    assert [step in view for step in ("000100", "000200/", "000300/")] == [False, True, True]
    file = report("explain", samples / "exp1/avg/last-2/model.safetensors")
    assert file["size"] == (samples / "exp1/avg/last-2/model.safetensors").stat().st_size
    assert [each["step"] for each in file["view"]["inputs"]] == [200, 300]
    assert "is an incomplete checkpoint" in text("explain", samples / "exp1/000400")
    assert "val_loss:min" in text("explain", samples / "exp1")
    assert "000100.tar/state.pth" in text("explain", samples / "exp1/000100/state.pth")
    assert report("explain", samples.path)["entries"] == 2


@pytest.mark.parametrize(
    ("path", "state", "words"),
    [
        ("exp1/lastest/model.safetensors", "absent", "did you mean latest"),
        ("exp1/avg/last-4", "absent", "passed over  000400"),
        ("exp1/fp32/latest/ema", "absent", "--ema-key"),
        ("exp1/params.yaml/below", "absent", "is not a folder"),
        ("latest", "absent", "holds no checkpoint"),
        ("exp1/fp32/400/model.safetensors", "failed", "000400/model.safetensors: ends before"),
    ],
)
def test_explain_what_is_not(samples, path, state, words):
    assert report("explain", samples / path)["state"] == state
    assert words in text("explain", samples / path)


def test_explain_views_that_are_amiss(mount, source, run):
    save(run / "ckpt-1.pt", {"w": torch.ones(2)})
    save(run / "ckpt-2.pt", {"w": torch.ones(3)})
    save(run / "ckpt-3.pt", {"w": torch.ones(3), "extra": torch.ones(1)})
    write(run / "latest", "ckpt-3.pt")
    tree = mount(source)
    failed = report("explain", tree / "run/avg/all")
    assert failed["state"] == "failed"
    assert "'w'" in failed["error"]
    assert "extra, in 1 of the inputs" in text("explain", tree / "run/avg/last-2")
    assert report("explain", tree / "run/latest")["virtual_name"] == "@latest"
    assert "metric" in report("explain", tree / "run/best")["error"]


def test_explain_when_the_store_refuses(mount_s3, bucket, proxy, run):
    save_files(run, [1])
    bucket.put("run/notes.txt", b"text")
    tree = mount_s3("--refresh=0", bucket.upload(run.parent))
    refusal = Canned(403, "<Error><Code>AccessDenied</Code></Error>")
    proxy.inject(Only(refusal, READS))
    with pytest.raises(PermissionError):
        (tree / "run/notes.txt").read_bytes()
    notes = report("explain", tree / "run/notes.txt")
    assert "access denied" in notes["recent"][-1]["message"]
    proxy.inject(refusal)
    latest = report("explain", tree / "run/latest")
    assert latest["state"] == "failed"
    assert "access denied" in latest["error"]


def test_resolve_agrees_with_the_kernel(mount, source, run, tmp_path):
    save_files(run, [1, 2])
    (run / "checkpoint-3.pth").symlink_to(save(tmp_path / "elsewhere.pt", {"model": weights(3)}))
    cut(save(run / "checkpoint-4.pth", weights(4)))
    (source / "current").symlink_to("run/../run/avg")
    (source / "loop").symlink_to("loop")
    (source / "broken").symlink_to(tmp_path / "gone")
    tree = mount(source)
    for path in "", "run/latest", "run/fp32/latest/bf16", "current/last-2/model.safetensors":
        assert text("resolve", tree / path) == os.path.realpath(tree / path, strict=True) + "\n"
    assert report("resolve", tree / "current/all")["resolved"] == "run/avg/1+2+3"
    assert len(report("ls", tree / "run/latest")["tensors"]) == 4
    refused(ABSENT, "more complete checkpoints", "resolve", tree / "run/avg/last-4")
    refused(ABSENT, "gone", "resolve", tree / "broken")
    refused(1, "loop", "resolve", tree / "loop")


def test_odd_names_stay_text(mount, source):
    save(source / ODD / f"{ODD}-7.pt", {ODD: torch.ones(1)})
    not_utf8 = os.fsdecode(b"caf\xe9")
    save_files(source / "plain", [1])
    (source / "plain").rename(source / not_utf8)
    tree = mount(source)
    assert report("ls", tree / ODD)["latest"] == f"{ODD}-7.pt"
    assert report("ls", tree / ODD / "latest")["tensors"][0]["name"] == ODD
    for command, path in ("ls", ""), ("ls", ODD), ("ls", f"{ODD}/latest"), ("explain", f"{ODD}/x"):
        assert ODD_SHOWN in text(command, tree / path)
    refused(ABSENT, ODD_SHOWN, "ls", tree / ODD / ODD)
    assert ODD_SHOWN in on_terminal("resolve", tree / ODD)
    assert report("explain", tree / not_utf8)["resolved"] == "caf\ufffd"
    for path in tree / ODD / "latest", tree / not_utf8 / "latest":
        with started("resolve", path, stdout=subprocess.PIPE) as process:
            assert process.stdout.read() == os.fsencode(os.path.realpath(path)) + b"\n"
    # Escaped, this path is more than one packet.
    assert report("explain", tree / "/".join(["\x01" * 200] * 15))["state"] == "absent"


def test_writable_mount_spells_virtual_names_with_a_sign(mount, source, run):
    save_files(run, [1, 2])
    tree = mount("--writable", source)
    bare = report("explain", tree / "run/latest")
    assert (bare["state"], bare["virtual_name"]) == ("absent", "@latest")
    save_files(tree / "run", [3])
    assert "highest step, 3" in text("explain", tree / "run/@fp32/latest")
    assert len(report("ls", tree / "run/@avg/all")["tensors"]) == 4
    assert report("ls", tree / "run")["latest"] == "checkpoint-3.pth"
    assert report("prefetch", tree / "run")["paths"][0]["files"] == 3
