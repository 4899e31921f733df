"""best-by-NAME: ranking by a metric that the path names."""

import json

from support.runs import assert_absent, assert_view, save, save_checkpoint, weights, write
from support.tensors import mean


def test_each_metric_has_its_own_best(mount, run):
    for step, (loss, f1, quality) in enumerate([(1, 5, 4), (2, 7, 9), (3, 6, 2)], 1):
        scores = {"val_loss": loss / 10, "val/f1": f1 / 10, "quality": quality / 10}
        save(run / f"step_{step}.pt", {"model": weights(step), **scores})
    tree = mount("--metric=val_loss:min", run)
    for name, step in {
        "best-by-val_f1": 2,
        "best": 1,
        "@best-by-val_loss.max": 3,
        "best-by-quality.max": 2,
        "best-by-quality.min": 3,
    }.items():
        assert (tree / name).readlink().name == f"step_{step}.pt"
    assert_view(tree / "fp32/best-by-val_f1", weights(2))
    assert_view(tree / "avg/best-2-by-val_f1", mean([weights(2), weights(3)]))
    for name in ["best-by-quality", "best-by-nothing", "best-by-", "best-by-.max"]:
        assert_absent(tree / name)
    assert_absent(tree / "avg/best-4-by-val_f1")


def test_slash_in_a_trainers_history(mount, run):
    history = []
    for step, accuracy in {1: 0.9, 2: 0.4}.items():
        history.append({"step": step, "eval_loss": 1 / step, "eval_qa/accuracy": accuracy})
        state = {"global_step": step, "log_history": history}
        write(save_checkpoint(run, step) / "trainer_state.json", json.dumps(state))
    tree = mount(run)
    assert (tree / "best").readlink().name == "checkpoint-2"
    assert (tree / "best-by-eval_qa_accuracy").readlink().name == "checkpoint-1"


def test_list_too_long_to_spell_keeps_its_metric(mount, run):
    steps = [10**12 + n for n in range(24)]
    for n, step in enumerate(steps):
        save(run / f"step_{step}.pt", {"model": weights(n), "quality": 1.0 + (n != 5) + n / 100})
    link = mount(run) / "avg/best-23-by-quality.max"
    assert "~" in link.readlink().name
    assert_view(link, mean([weights(n) for n in range(24) if n != 5]))
