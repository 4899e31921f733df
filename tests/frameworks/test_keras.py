"""Keras trains, saves, and loads an average back through a mount."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pytest

INPUT = np.random.default_rng(0).standard_normal((16, 4), np.float32)


def build() -> Any:
    inner = keras.Sequential([keras.layers.Dense(5), keras.layers.BatchNormalization()])
    inputs = keras.Input((4,))
    hidden = keras.layers.Dropout(0.1)(inner(keras.layers.Dense(6, dtype="bfloat16")(inputs)))
    return keras.Model(inputs, keras.layers.Dense(2, name="head")(hidden))


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
def test_model_checkpoint(mount: Callable[[Path], Path], run: Path, suffix: str) -> None:
    keras.utils.set_random_seed(0)
    model, saved = build(), []
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"])
    callbacks = [
        keras.callbacks.ModelCheckpoint(
            run / f"epoch-{{epoch:02d}}{suffix}", save_weights_only=suffix != ".keras"
        ),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: saved.append(model.get_weights())),
    ]
    model.fit(INPUT, INPUT[:, :2], epochs=3, callbacks=callbacks, verbose=0)
    wide = [[each.astype(np.float64) for each in weights] for weights in saved[1:]]
    model.set_weights([((a + b) / 2).astype(np.float32) for a, b in zip(*wide, strict=True)])
    view = mount(run) / "avg/last-2"
    loaded = build()
    loaded.load_weights(view / "model.weights.h5")
    np.testing.assert_array_equal(loaded(INPUT), model(INPUT))
    if suffix == ".keras":
        np.testing.assert_array_equal(keras.saving.load_model(view)(INPUT), model(INPUT))
