"""Config files and trainers' sidecars, as editors and spreadsheets leave them."""

import os

import pytest

from support.mount import run_ckptfs
from support.runs import assert_logged, index, names, save, weights, write


def save_scored(run):
    for epoch, score in enumerate([0.5, 0.25, 0.75], 1):
        save(run / f"checkpoint-{epoch}.pth.tar", {"state_dict": weights(epoch), "metric": score})


@pytest.mark.parametrize(
    ("word", "best"), [("LOSS", 2), ("Top1", 3), ("loss.", None), ("", None), ("[", None)]
)
def test_a_metric_named_in_a_sidecar_is_never_given_a_guessed_direction(mount, run, word, best):
    save_scored(run)
    write(run / "args.yaml", f"eval_metric: {word}\n")
    tree = mount(run)
    assert index(tree.path)["best"] == (best and f"checkpoint-{best}.pth.tar")
    if word == "[":
        assert_logged(tree, "args.yaml: not valid YAML")


def test_config_with_comments_after_values(mount, run, tmp_path):
    save_scored(run)
    odd = write(tmp_path / "a #1" / "quoted").parent
    tight = write(tmp_path / "b#2" / "unquoted").parent
    config = write(
        tmp_path / "config",
        f'source = "{odd}"  # the "first"\r\n'
        f"source = {tight}\t; the second\r\n"
        "metric = metric:min # lower is better\r\n"
        "hide-views # for backups\r\n",
    )
    tree = mount(f"--config={config}", run)
    assert names(tree.path) == {*names(run), "quoted", "unquoted"}
    assert os.readlink(tree / "best") == "checkpoint-2.pth.tar"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("refresh = 1\r\n".encode("utf-16"), "save it as UTF-8"),
        ("\ufeff# ok\r\nrefresh\u00a0= 1\r\n".encode(), "line 2: has a non-breaking space"),
    ],
)
def test_config_that_is_not_plain_text_is_refused_with_the_cause(run, tmp_path, content, cause):
    done = run_ckptfs(f"--config={write(tmp_path / 'config', content)}", run, tmp_path / "mnt")
    assert done.returncode == 2
    assert cause in done.stderr
