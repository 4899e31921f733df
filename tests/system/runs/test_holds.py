"""One load sees one checkpoint, however its alias moves. The timers have unit tests."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModel, GPT2Config, GPT2Model

from support.mount import run_ckptfs, wait_until
from support.runs import assert_view, save_folder, weights

# Seconds. The daemon's shortest timer; the least in which a load can seem to begin again; and the
# pause after which it is over.
QUIET, BURST, IDLE = 2, 5, 10
ATTEMPTS = 10

RANK = """
import sys
print(flush=True)
while path := sys.stdin.readline().strip():
    with open(path) as file:
        print(file.read(), flush=True)
"""


def save_step(run, step):
    folder = save_folder(run / f".tmp-{step}", weights(step))
    for name in "1.bin", "2.bin":
        (folder / "parts").mkdir(exist_ok=True)
        (folder / "parts" / name).write_text(str(step))
    folder.rename(run / f"{step:06}")


def watched(link):
    return subprocess.check_output(["readlink", link], text=True).strip()


def repeated_after_a_stall(scenario):
    """A pause ends a load, so a failure counts only if there was no time for one."""

    def test(mount, tmp_path):
        for attempt in range(ATTEMPTS):
            run = tmp_path / f"run-{attempt}"
            run.mkdir()
            began = time.monotonic()
            try:
                return scenario(mount, run)
            except (AssertionError, OSError, pytest.fail.Exception):
                if time.monotonic() - began < QUIET or attempt == ATTEMPTS - 1:
                    raise

    return test


@repeated_after_a_stall
def test_a_load_is_held_while_others_see_the_move(mount, run):
    save_step(run, 1)
    tree = mount("--refresh=0", run)
    assert (tree / "latest/parts/1.bin").read_text() == "1"
    save_step(run, 2)
    assert watched(tree / "latest") == "000002"
    assert run_ckptfs("resolve", tree / "latest").stdout == f"{tree / '000002'}\n"
    assert subprocess.check_output(["cat", tree / "latest/parts/2.bin"]) == b"2"
    with ThreadPoolExecutor() as pool:
        assert pool.submit((tree / "latest/parts/2.bin").read_text).result() == "1"
    assert_view(tree / "latest", weights(1))


@repeated_after_a_stall
def test_an_alias_of_a_view_is_held(mount, run):
    save_step(run, 1)
    tree = mount("--refresh=0", run)
    with (tree / "fp32/latest/view.json").open():
        save_step(run, 2)
        assert watched(tree / "fp32/latest") == "000002"
        assert_view(tree / "fp32/latest", weights(1))


def test_a_program_that_resolves_the_link_itself_is_not_held(mount, run):
    tree = mount("--refresh=0", run)
    for step in range(1, 4):
        save_step(run, step)
        assert ((tree / "latest").resolve() / "parts/1.bin").read_text() == str(step)


@repeated_after_a_stall
def test_a_load_fails_rather_than_mix_when_its_checkpoint_is_removed(mount, run):
    save_step(run, 1)
    tree = mount("--refresh=0", run)
    assert (tree / "latest/parts/1.bin").read_text() == "1"
    save_step(run, 2)
    shutil.rmtree(run / "000001")
    with pytest.raises(FileNotFoundError):
        (tree / "latest/parts/2.bin").read_text()
    assert [(tree / f"latest/parts/{n}.bin").read_text() for n in (1, 2)] == ["2", "2"]


def test_a_trainer_sees_its_own_save(mount, run):
    save_step(run, 1)
    tree = mount("--writable", run)
    assert_view(tree / "@latest", weights(1))
    save_folder(tree / "000002", weights(2))
    wait_until(lambda: watched(tree / "@latest") == "000002")
    assert os.readlink(tree / "@latest") == "000002"
    assert_view(tree / "@latest", weights(2))


@repeated_after_a_stall
def test_ranks_load_what_the_first_of_them_does(mount, run):
    """Each has a session of its own, as under torchrun."""
    save_step(run, 1)
    tree = mount("--refresh=0", run)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-ISc", RANK]
    with (
        subprocess.Popen(command, start_new_session=True, **pipes) as first,
        subprocess.Popen(command, start_new_session=True, **pipes) as second,
    ):

        def read(rank, name):
            print(tree / "latest/parts" / name, file=rank.stdin)
            return rank.stdout.readline().strip()

        first.stdout.readline(), second.stdout.readline()
        assert read(first, "1.bin") == "1"
        tick = 2 / os.sysconf("SC_CLK_TCK")
        time.sleep(tick)  # Start times are known only to a tick.
        assert watched(tree / "latest") == "000001"
        save_step(run, 2)
        assert watched(tree / "latest") == "000002"
        assert read(first, "2.bin") == "1"
        assert read(second, "1.bin") == "1"


def test_from_pretrained_never_mixes_checkpoints(mount, source, run):
    """Every tensor and the configuration hold the step. The link moves 200 times."""
    config = GPT2Config(n_layer=2, n_embd=8, n_head=2, n_positions=8, vocab_size=16)
    model = GPT2Model(config)
    for step in range(1, 202):
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.fill_(step)
        model.config.step = step
        model.save_pretrained(source / f"saved/{step}", max_shard_size=2000)

    def move_all():
        for step in range(1, 202):
            (tree / f"saved/{step}").rename(tree / f"run/checkpoint-{step}")
            assert watched(latest) == f"checkpoint-{step}"
            time.sleep(0.05)

    def loaded_step():
        began = time.monotonic()
        loaded = AutoModel.from_pretrained(latest)
        values = torch.cat([each.flatten() for each in loaded.parameters()])
        if time.monotonic() - began < BURST:
            assert set(values.tolist()) == {loaded.config.step}
        else:  # A stall may have cut it in two. Let the second half end.
            time.sleep(IDLE + 1)
        time.sleep(0.02)
        return loaded.config.step

    # A long --refresh makes a hold short, so that the loop changes checkpoint often.
    tree = mount("--writable", "--refresh=15", source)
    latest = tree / "run/@latest"
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(move_all)
        wait_until(latest.exists, 60)
        wait_until(lambda: loaded_step() == 201 or (moving.done() and moving.result()), 300)


@repeated_after_a_stall
def test_the_aliases_of_a_sweep_are_held(mount, run):
    def save_scored(name, step, loss):
        save_step(run / name, step)
        (run / name / f"{step:06}/metrics.json").write_text(f'{{"val_loss": {loss}}}')

    save_scored("a", 1, 0.5)
    save_scored("b", 2, 0.6)
    tree = mount("--refresh=0", run)
    for alias in "@best", "@fp32/best":
        assert (tree / alias / "parts/1.bin").read_text() == "1"
    save_scored("b", 3, 0.1)
    assert run_ckptfs("resolve", tree / "@best").stdout == f"{tree / 'b/000003'}\n"
    for alias in "@best", "@fp32/best":
        assert (tree / alias / "parts/2.bin").read_text() == "1"
