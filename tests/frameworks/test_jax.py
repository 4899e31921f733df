"""Flax and Orbax train, save, and load an average back through a mount."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from flax.training import checkpoints, train_state
from safetensors.flax import load_file

type Mount = Callable[[Path], Path]

INPUT = np.random.default_rng(0).standard_normal((16, 4), np.float32)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x: Any, train: bool = False) -> Any:
        return nn.Dense(2)(nn.relu(nn.BatchNorm(not train)(nn.Dense(8)(x))))


class State(train_state.TrainState):
    batch_stats: Any
    ema_params: Any


def train() -> Iterator[tuple[int, State, float]]:
    variables = Net().init(jax.random.key(0), INPUT)
    state = State.create(
        apply_fn=None, tx=optax.adam(0.1), ema_params=variables["params"], **variables
    )

    def loss_of(params: Any, batch_stats: Any) -> Any:
        both = {"params": params, "batch_stats": batch_stats}
        output, changed = Net().apply(both, INPUT, train=True, mutable="batch_stats")
        return jnp.mean((output - 1) ** 2), changed

    for step in 1, 2, 3:
        differentiate = jax.value_and_grad(loss_of, has_aux=True)
        (loss, changed), grads = differentiate(state.params, state.batch_stats)
        ema = optax.incremental_update(state.params, state.ema_params, 0.5)
        state = state.apply_gradients(grads=grads, ema_params=ema, **changed)
        yield step, state, float(loss)


def mean(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *each: np.mean(each, 0, np.float64).astype(np.float32), *trees)


def variables_of(state: State, params: str = "params") -> dict[str, Any]:
    return {"params": getattr(state, params), "batch_stats": state.batch_stats}


def assert_loads(view: Path, want: dict[str, Any]) -> None:
    flat = load_file(view / "model.safetensors")
    for variables in (
        flax.traverse_util.unflatten_dict(flat, sep="."),
        ocp.StandardCheckpointer().restore(view / "orbax"),
        ocp.StandardCheckpointer().restore(view / "orbax", jax.tree.map(jnp.zeros_like, want)),
    ):
        np.testing.assert_array_equal(Net().apply(variables, INPUT), Net().apply(want, INPUT))


def test_checkpoint_manager(mount: Mount, run: Path) -> None:
    states, losses = {}, {}
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], best_mode="min")
    with ocp.CheckpointManager(run, options=options) as manager:
        for step, states[step], losses[step] in train():
            manager.save(
                step, args=ocp.args.StandardSave(states[step]), metrics={"loss": losses[step]}
            )
        manager.wait_until_finished()
        best = manager.best_step()
    tree = mount(run)
    assert (tree / "best").readlink().name == str(best)
    assert_loads(tree / "avg/all", mean([variables_of(state) for state in states.values()]))
    emas = [variables_of(states[step], "ema_params") for step in (2, 3)]
    assert_loads(tree / "avg/last-2/ema", mean(emas))


@pytest.mark.parametrize("with_orbax", [False, True])
def test_flax_checkpoints(mount: Mount, run: Path, with_orbax: bool) -> None:
    saved = []
    with flax.config.temp_flip_flag("use_orbax_checkpointing", with_orbax):
        for step, state, _ in train():
            checkpoints.save_checkpoint(run, state, step, keep=3)
            saved.append(variables_of(state))
    assert_loads(mount(run) / "avg/all", mean(saved))


def test_nnx_is_restored_onto_four_devices(mount: Mount, run: Path) -> None:
    def build(seed: int) -> Any:
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.relu, nnx.Linear(8, 4, rngs=rngs))

    mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    states = [jax.device_put(nnx.state(build(seed)), sharding) for seed in (1, 2)]
    with ocp.StandardCheckpointer() as checkpointer:
        for step, state in enumerate(states):
            checkpointer.save(run / f"step_{step}", state)
    state = ocp.StandardCheckpointer().restore(mount(run) / "avg/all/orbax", states[0])
    assert all(array.sharding == sharding for array in jax.tree.leaves(state))
    graph = nnx.graphdef(build(0))
    got, want = nnx.merge(graph, jax.device_get(state)), nnx.merge(graph, mean(states))
    np.testing.assert_array_equal(got(INPUT), want(INPUT))
