"""Config files and trainers' sidecars, as editors and spreadsheets leave them."""

import os

import pytest

from support.runs import assert_logged, index, names, save, weights, write

SUMMARIES = {
    "title": "Results\n\n# Exported today\nepoch,eval_top1\n1,60.5\n2,70.5\n3,65\n",
    "separator line": "sep=;\r\nepoch;eval_top1\r\n1;60,5\r\n2;70,5\r\n3;65\r\n",
    "capitals": "\ufeffEPOCH,EVAL_TOP1\n1,60.5\n2,70.5\n3,65\n",
    "words": "Epoch\tEval Top1\n1\t60.5\n2\t70.5\n3\t65\n",
    "order": "eval_top1,lr,epoch\n60.5,3,1\n70.5,2,2\n65,1,3\n",
    "quoted commas": 'epoch,note,eval_top1\n1,"a,99","60,5"\n2,,"70,5"\n3,,65\n',
}


def save_scored(run):
    for epoch, score in enumerate([0.5, 0.25, 0.75], 1):
        save(run / f"checkpoint-{epoch}.pth.tar", {"state_dict": weights(epoch), "metric": score})


def test_summary_from_a_spreadsheet(mount, source):
    for form, text in SUMMARIES.items():
        save_scored(source / form)
        write(source / form / "summary.csv", text)
    tree = mount("--metric=top1", source)
    for form in SUMMARIES:
        rows = index(tree / form)["checkpoints"]
        assert {row["step"]: row["metric"] for row in rows} == {1: 60.5, 2: 70.5, 3: 65}, form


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


def test_config_with_comments_after_values_and_pasted_spaces(mount, run, tmp_path):
    save_scored(run)
    odd = write(tmp_path / "a #1" / "quoted").parent
    tight = write(tmp_path / "b#2" / "unquoted").parent
    config = write(
        tmp_path / "config",
        f'source = "{odd}"  # the "first"\r\n'
        f"source\u00a0=\u00a0{tight}\t; the second\r\n"
        "metric = metric:min # lower is better\r\n"
        "hide-views # for backups\r\n",
    )
    tree = mount(f"--config={config}", run)
    assert names(tree.path) == {*names(run), "quoted", "unquoted"}
    assert os.readlink(tree / "best") == "checkpoint-2.pth.tar"
