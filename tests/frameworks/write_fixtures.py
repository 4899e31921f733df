"""Write tests/fixtures/frameworks.tar.xz: small runs as JAX and Keras save them, for the tests that
go without those. Beside each run, NAME.expected/STEP.safetensors has what the framework restores.
"""

import json
import os
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"

import flax
import h5py
import jax
import jax.numpy as jnp
import keras
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from safetensors.flax import save_file

STEPS = (1, 2, 3)
LOSSES = {1: 0.5, 2: 0.25, 3: 0.75}


def train_state(step: int) -> dict[str, Any]:
    random = np.random.default_rng(step)

    def array(*shape: int, dtype: Any = jnp.float32) -> Any:
        return jnp.asarray(random.standard_normal(shape), dtype)

    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    over_mesh = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x", "y"))
    params = {
        "dense": {"kernel": jax.device_put(array(40, 36), over_mesh), "bias": array(6)},
        "blocks": [{"scale": array(3, dtype=jnp.bfloat16)}, {"scale": array()}],
        "mlp/~/linear": {"w.1": array(2, 3)},
        "zeros": jnp.zeros((4, 2)),
        # Longer than a chunk that is decoded anew for each read, and yet small when compressed.
        "table": jnp.tile(array(7), 5000),
    }
    return {
        "step": step,
        "params": params,
        "batch_stats": {"norm": {"mean": array(6), "count": jnp.asarray([step], jnp.int32)}},
        "opt_state": [{"mu": {"bias": array(6)}}, None],
        "rng": jax.random.PRNGKey(step),
    }


def expect(run: Path, step: int, weights: dict[str, Any]) -> None:
    folder = run.with_suffix(".expected")
    folder.mkdir(exist_ok=True)
    save_file({name: jnp.asarray(a) for name, a in weights.items()}, folder / f"{step}.safetensors")


def expect_tree(run: Path, step: int, tree: dict[str, Any]) -> None:
    leaves = jax.tree_util.tree_leaves_with_path({k: tree[k] for k in ("params", "batch_stats")})
    expect(run, step, {jax.tree_util.keystr(p, simple=True, separator="."): a for p, a in leaves})


def flax_run(run: Path) -> None:
    run.mkdir()
    flax.serialization.MAX_CHUNK_SIZE = 4096
    for step in STEPS:
        data = flax.serialization.to_bytes(train_state(step))
        (run / f"checkpoint_{step}").write_bytes(data)
        expect_tree(run, step, flax.serialization.msgpack_restore(data))


def manager_run(run: Path) -> None:
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], best_mode="min")
    with ocp.CheckpointManager(run, options=options) as manager:
        for step in STEPS:
            items = ocp.args.Composite(
                train=ocp.args.StandardSave(train_state(step)), config=ocp.args.JsonSave({"a": 1})
            )
            manager.save(step, args=items, metrics={"loss": LOSSES[step]})
            manager.wait_until_finished()
            expect_tree(run, step, manager.restore(step)["train"])


def items_run(run: Path) -> None:
    with ocp.CheckpointManager(run) as manager:
        for step in STEPS:
            state = train_state(step)
            names = ("params", "batch_stats", "opt_state")
            items = {name: ocp.args.StandardSave(state[name]) for name in names}
            manager.save(step, args=ocp.args.Composite(**items))
            manager.wait_until_finished()
            expect_tree(run, step, manager.restore(step))


def checkpointer_run(chunk_bytes: int | None = None, **options: bool) -> Callable[[Path], None]:
    def write(run: Path) -> None:
        checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options))
        for step in STEPS:
            state = train_state(step)
            each = jax.tree.map(lambda _: ocp.SaveArgs(), state)
            each["params"]["dense"]["kernel"] = ocp.SaveArgs(chunk_byte_size=chunk_bytes)
            checkpointer.save(run / f"step_{step}", args=ocp.args.PyTreeSave(state, save_args=each))
            expect_tree(run, step, checkpointer.restore(run / f"step_{step}"))

    return write


def write_by_tensorstore(folder: Path, zarr3: bool, ocdbt: bool, arrays: dict[str, Any]) -> None:
    """What Orbax's settings seldom give: chunks past an edge, inner chunks and a tall tree."""
    leaves = {}
    for name, array in arrays.items():
        store: dict[str, Any] = {"driver": "file", "path": f"{folder}/"}
        if ocdbt:
            config = {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 20}
            store = {"driver": "ocdbt", "base": store, "config": {**config, "compression": None}}
        layout = tensorstore.ChunkLayout(
            read_chunk_shape=[2] * array.ndim, write_chunk_shape=[4 if zarr3 else 2] * array.ndim
        )
        spec = {"driver": "zarr3" if zarr3 else "zarr", "kvstore": store, "path": name}
        if not zarr3:
            spec["metadata"] = {"compressor": None}
        with tensorstore.Transaction() as transaction:
            tensorstore.open(
                spec, create=True, dtype=array.dtype, shape=array.shape, chunk_layout=layout
            ).result().with_transaction(transaction).write(array).result()
        keys = [{"key": key, "key_type": 2} for key in name.split(".")]
        about = {"value_type": "np.ndarray", "skip_deserialize": False}
        leaves[name] = {"key_metadata": keys, "value_metadata": about}
    metadata = {"tree_metadata": leaves, "use_ocdbt": ocdbt, "use_zarr3": zarr3}
    (folder / "_METADATA").write_text(json.dumps(metadata))


def tensorstore_run(zarr3: bool) -> Callable[[Path], None]:
    def write(run: Path) -> None:
        for step in STEPS:
            grid = np.random.default_rng(step).standard_normal((5, 7, 3)).astype(np.float32)
            grid[:2, :2] = 0
            arrays = {"params.grid": grid, "batch_stats.row": grid[4, :, 0]}
            write_by_tensorstore(run / str(step), zarr3, True, arrays)
            expect_tree(run, step, ocp.PyTreeCheckpointer().restore(run / str(step)))

    return write


def keras_run(suffix: str) -> Callable[[Path], None]:
    def write(run: Path) -> None:
        run.mkdir()
        for step in STEPS:
            keras.utils.set_random_seed(step)
            inner = keras.Sequential([keras.layers.Dense(2, dtype="bfloat16")])
            # More members than one leaf of a group's index takes.
            many = [keras.layers.Dense(2, use_bias=False) for _ in range(10)]
            half = keras.layers.Dense(1, use_bias=False, dtype="float16")
            model = keras.Sequential([keras.Input((3,)), inner, *many, half])
            model.compile("adam", "mse", metrics=["mae"])
            model.optimizer.build(model.trainable_variables)
            path = run / f"epoch-{step}{suffix}"
            (model.save if suffix == ".keras" else model.save_weights)(path)
            model.load_weights(path)
            names = ["sequential.layers.dense.vars.0", "sequential.layers.dense.vars.1"]
            names += [f"dense{f'_{i}' if i else ''}.vars.0" for i in range(11)]
            values = [variable.value for variable in model.weights]
            expect(run, step, {f"layers.{n}": v for n, v in zip(names, values, strict=True)})

    return write


def odd_files(folder: Path) -> None:
    folder.mkdir()
    with h5py.File(folder / "small.weights.h5", "w") as file:
        file["vars/0"], file["vars/1"] = np.ones((2, 3), "f4"), np.array([True])
        file["vars/2"], file["vars/3"] = np.float64(2), np.zeros(0, "i2")
    with h5py.File(folder / "compressed.weights.h5", "w") as file:
        file.create_dataset("vars/0", data=np.ones(9), compression="gzip")
    with h5py.File(folder / "later.weights.h5", "w", libver="latest") as file:
        file["vars/0"] = np.ones(9)
    with h5py.File(folder / "keras2.h5", "w") as file:
        file["model_weights/dense/kernel:0"] = np.ones(9)
    model = keras.Sequential([keras.Input((300,)), *(keras.layers.Dense(300) for _ in range(2))])
    model.set_weights([np.zeros_like(each) for each in model.get_weights()])
    (folder / "parts").mkdir()
    model.save_weights(folder / "parts/model.weights.json", max_shard_size=0.0004)
    small = {"w": np.arange(15, dtype="f4").reshape(5, 3)}
    write_by_tensorstore(folder / "small-ocdbt", False, True, small)
    write_by_tensorstore(folder / "small-zarr3", True, False, small)
    ocp.PyTreeCheckpointer().save(folder / "small-orbax", {"params": small})
    state = {"step": 1, "params": {"w": small["w"], "s": np.float16(2)}, "x": [0.5, "a", None]}
    flax.serialization.MAX_CHUNK_SIZE = 32
    (folder / "small.msgpack").write_bytes(flax.serialization.to_bytes(state))


WRITERS = {
    "flax": flax_run,
    "orbax": manager_run,
    "orbax-items": items_run,
    "orbax-files": checkpointer_run(use_ocdbt=False),
    "orbax-zarr3": checkpointer_run(400, use_zarr3=True),
    "orbax-zarr3-files": checkpointer_run(use_zarr3=True, use_ocdbt=False),
    "orbax-edges": tensorstore_run(False),
    "orbax-inner-chunks": tensorstore_run(True),
    "keras-archive": keras_run(".keras"),
    "keras-weights": keras_run(".weights.h5"),
    "odd": odd_files,
}


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w:xz") as tar:
        for name, write in WRITERS.items():
            write(Path(folder, name))
        for marker in Path(folder).rglob("commit_success.txt"):
            marker.write_text(marker.read_text().replace(f"{folder}/", ""))
        tar.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
