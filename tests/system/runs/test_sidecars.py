"""The logs that trainers keep beside their checkpoints."""

import pytest

from support.runs import assert_logged, index, save_files, write


def scores(mount, run, summary):
    save_files(run, [1, 2, 3])
    write(run / "summary.csv", summary)
    tree = mount("--metric=top1", run)
    return tree, [row["metric"] for row in index(tree.path)["checkpoints"]]


@pytest.mark.parametrize(
    "summary",
    [
        "\ufeffEPOCH,EVAL_TOP1\r\n1,60.5\r\n2,70.5\r\n3,65\r\n",
        "eval_top1,lr,epoch\n60.5,3,1\n70.5,2,2\n65,1,3\n",
    ],
)
def test_summary_in_any_case_order_and_line_ending(mount, run, summary):
    assert scores(mount, run, summary)[1] == [60.5, 70.5, 65]


@pytest.mark.parametrize(
    ("summary", "cause"),
    [
        ("Results\nepoch,eval_top1\n1,60.5\n", "comma-separated header"),
        ("epoch;eval_top1\n1;60,5\n", "comma-separated header"),
        ("epoch\teval_top1\n1\t60.5\n", "comma-separated header"),
        ('epoch,note,eval_top1\n1,"a,99,b",60.5\n', "quoted cells"),
    ],
)
def test_summary_that_a_spreadsheet_changed_is_refused(mount, run, summary, cause):
    tree, found = scores(mount, run, summary)
    assert found == [None] * 3
    assert_logged(tree, "summary.csv", cause)
