"""Ultralytics trains a tiny detector, and loads an average back through a mount."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support.tensors import assert_same, mean

DETECTOR = {
    "nc": 1,
    "backbone": [[-1, 1, "Conv", [8, 3, 2]] for _ in range(3)],
    "head": [[[2], 1, "Detect", ["nc"]]],
}


def write_data(folder: Path) -> Path:
    random = np.random.default_rng(0)
    for name in "images", "labels":
        (folder / name).mkdir(parents=True)
    for number in range(4):
        pixels = random.integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
        (folder / f"labels/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    about = {"path": str(folder), "train": "images", "val": "images", "names": ["thing"]}
    (folder / "data.yaml").write_text(json.dumps(about))
    return folder / "data.yaml"


def test_yolo_loads_the_mean(
    mount: Callable[[Path], Path], run: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda _: None)
    (tmp_path / "detector.yaml").write_text(json.dumps(DETECTOR))
    options = {"imgsz": 32, "batch": 2, "nbs": 2, "workers": 0, "plots": False, "amp": False}
    data = write_data(tmp_path / "data")
    YOLO("detector.yaml").train(
        data=data, epochs=4, save_period=2, project=run, name="train", **options
    )
    stored = run / "train/weights"
    tree = mount(stored)
    assert (tree / "latest").readlink().name == "last.pt"
    image = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    for view, files in (
        ("last-2", ["epoch0.pt", "epoch2.pt"]),
        ("epoch2.pt+last.pt", ["epoch2.pt", "last.pt"]),
    ):
        models = [YOLO(stored / file).model for file in files]
        newest = models[-1](image)[0]
        models[-1].load_state_dict(mean([model.state_dict() for model in models]))
        loaded = YOLO(tree / "avg" / view / "checkpoint.pt")
        assert_same(loaded.model.state_dict(), models[-1].state_dict())
        assert torch.equal(loaded.model(image)[0], models[-1](image)[0])
        assert not torch.equal(loaded.model(image)[0], newest)
        assert len(loaded.predict(image)) == 1
