"""Past a limit there is a clear refusal, from a daemon whose memory and CPU time are capped."""

import errno
import json
import os
import resource
import shutil
import tarfile

import pytest

from support import oversized as big
from support.mount import run_ckptfs
from support.oversized import MIB
from support.runs import (
    assert_logged,
    assert_view,
    assert_view_fails,
    index,
    names,
    raises_errno,
    save,
    save_files,
    save_folder,
    weights,
    write,
)
from support.zero import rank_name, save_tag, zero_files

PEAK_MEMORY = 400 * MIB
DATA_CAP = 1536 * MIB  # It also counts the threads' untouched stacks.
CPU_SECONDS_CAP = 30


@pytest.fixture
def capped(mount, source):
    """capped(*options) mounts `source`. The kernel ends a daemon that passes a cap."""
    trees = []

    def start(*options):
        tree = mount("--cache-size=16M", *options, source)
        resource.prlimit(tree.pid, resource.RLIMIT_DATA, (DATA_CAP, DATA_CAP))
        resource.prlimit(tree.pid, resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))
        trees.append(tree)
        return tree

    yield start
    assert max(tree.peak_memory() for tree in trees) < PEAK_MEMORY


def assert_neighbours_work(tree, stored):
    assert names(tree / "run") >= {"checkpoint-1.pth", "checkpoint-2.pth", stored, "latest"}
    assert_view(tree / "run/weights/2", weights(2))
    assert {"checkpoint-1.pth", "checkpoint-2.pth"} <= {
        row["name"] for row in index(tree / "run")["checkpoints"] if row["complete"]
    }


LEGACY_START = b"\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}."

CHECKPOINTS = {
    "pickle size": (lambda p: big.torch_file(p, b"N0" * 32 * MIB), "limit of 64 MiB"),
    "legacy pickle size": (
        lambda p: big.sparse(p, LEGACY_START + b"B\0\0\0\x10", 300 * MIB),
        "limit of 64 MiB",
    ),
    "depth": (lambda p: big.torch_file(p, b"(" * 2001), "deeper than the limit of 2000"),
    "objects": (lambda p: big.torch_file(p, b"N" * 4_000_001), "limit of 4000000 objects"),
    "memo": (lambda p: big.torch_file(p, b"Nr\xff\xff\xff\x7f"), "limit of 4000000 objects"),
    "parsed size": (big.many_objects, "limit of 96 MiB"),
    "shared objects": (
        lambda p: big.torch_file(
            p, b"}U\5model}(U\1a" + big.tensor([1]) + b"U\1b" + big.shared_lists(25) + b"us"
        ),
        "limit of 20000000 steps",
    ),
    "dimensions": (lambda p: big.torch_file(p, big.state_dict([1] * 33)), "32 dimensions"),
    "shape overflow": (
        lambda p: big.torch_file(p, big.state_dict([1 << 32, 1 << 32])),
        "549755813888 elements",
    ),
    "header size": (
        lambda p: big.sparse(p, b"\1\0\0\4\0\0\0\0{", 65 * MIB),
        "header is larger than the limit of 64 MiB",
    ),
    "tensors": (
        lambda p: big.safetensors_file(p, map(big.empty_tensor, range(500_002))),
        "limit of 500000 tensors",
    ),
    "header shape overflow": (
        lambda p: big.safetensors_file(p, [big.empty_tensor("w", "4294967296,4294967296")]),
        "549755813888 elements",
    ),
    "zip directory": (
        lambda p: big.sparse(p, b"PK\3\4", 30 + 65 * MIB, big.zip_end(1, 65 * MIB)),
        "directory is larger than the limit of 64 MiB",
    ),
    "zip members": (lambda p: big.zip_of_one_member(p, 1_000_001), "1000000 zip members"),
}


@pytest.mark.parametrize("limit", CHECKPOINTS)
def test_checkpoint_past_a_limit(capped, run, limit):
    make, words = CHECKPOINTS[limit]
    save_files(run, [1, 2])
    stored = make(run / "checkpoint-3.pth")
    tree = capped()
    assert_view_fails(tree, "run/weights/3", "checkpoint-3.pth", words)
    assert_neighbours_work(tree, stored.name)
    with (tree / "run" / stored.name).open("rb") as shown, stored.open("rb") as original:
        assert shown.read(MIB) == original.read(MIB)


def deep_folders(path):
    return big.tar_gz(path, *(big.header(f"{n}/" + ("d" * 60 + "/") * 62) for n in range(1500)))


def winding_links(path):
    first = big.link("0", "d" * 200 + "/x/.." * 770)
    return big.tar_gz(path, first, *(big.link(str(n), "0") for n in range(1, 9000)))


def copied_links(path):
    copies = (big.link(str(n), "0", tarfile.LNKTYPE) for n in range(1, 9000))
    return big.tar_gz(path, big.link("0", "d" * 4000), *copies)


ARCHIVES = {
    "members": (lambda p: big.tar_zst(p, (big.header("f") * 1000, 251)), "250000 members"),
    "names": (lambda p: big.tar_zst(p, (big.header("n" * 100_000), 400)), "32 MiB of names"),
    "folders": (
        lambda p: big.tar_gz(p, *(big.header(f"{n}/" + "d/" * 40) for n in range(2500))),
        "100000 folders",
    ),
    "folders' names": (deep_folders, "32 MiB of"),
    "links' targets": (copied_links, "32 MiB of"),
    "links' windings": (winding_links, "too many steps"),
    "zip links": (lambda p: big.zip_of_one_member(p, 10_001, 0o120777), "10000 links"),
    "sparse map": (big.long_sparse_map, "limit of 4 MiB"),
    "dictionary": (lambda p: big.xz_with_dictionary(p, 38), "limit of 130 MiB"),
    "expansion": (
        lambda p: big.tar_zst(p, (big.header("f", size=1 << 32), 1), (bytes(16 * MIB), 96)),
        "expands to more than 1 GiB",
    ),
}


@pytest.mark.parametrize("limit", ARCHIVES)
def test_archive_past_a_limit(capped, run, limit):
    make, words = ARCHIVES[limit]
    save_files(run, [1, 2])
    stored = make(run / "checkpoint-3.tar")
    tree = capped()
    with raises_errno(errno.EIO):
        os.listdir(tree / "run/checkpoint-3")
    assert_logged(tree, stored.name, words)
    assert_neighbours_work(tree, "checkpoint-3")
    with raises_errno(errno.EIO):
        os.readlink(tree / "run/latest")
    assert (tree / "run" / stored.name).read_bytes() == stored.read_bytes()


def test_the_largest_usual_xz_dictionary_is_within_the_limit(capped, run):
    big.xz_with_dictionary(run / "files.tar.xz", 30)
    assert names(capped() / "run/files") == {"f"}


def test_nesting_too_deep_to_write_spares_the_weights(capped, run):
    big.torch_file(run / "checkpoint-1.pth", big.state_dict(extra=b"N" + b"\x85" * 100_000))
    tree = capped()
    with raises_errno(errno.EIO):
        (tree / "run/weights/1/checkpoint.pt").read_bytes()
    assert_logged(tree, "2000 levels", "pytorch_model.bin")
    assert (tree / "run/weights/1/model.safetensors").read_bytes().endswith(bytes(4))


def test_many_oversized_checkpoints_are_not_parsed_at_once(capped, run):
    first = big.many_objects(run / "checkpoint-1.pth")
    for step in range(2, 13):
        shutil.copy(first, run / f"checkpoint-{step}.pth")
    assert_view_fails(capped(), "run/avg/1..12", "limit of 96 MiB")


def test_shards_share_one_limit(capped, run):
    shards = {f"w{n}": f"pytorch_model-{n:05}-of-00040.bin" for n in range(1, 41)}
    first = big.torch_file(run / "shard", big.state_dict(extra=b"N" + b"\x85" * 2_000_000))
    write(run / "checkpoint-1/pytorch_model.bin.index.json", json.dumps({"weight_map": shards}))
    for name in shards.values():
        shutil.copy(first, run / "checkpoint-1" / name)
    assert_view_fails(capped(), "run/weights/1", "limit of 96 MiB")


DCP_METADATA = {
    "length": (lambda p: big.sparse(p, b"\x80\4", 513 * MIB), "limit of 512 MiB"),
    "string": (lambda p: big.sparse(p, b"\x80\4B\0\0\0\x10", 300 * MIB), "limit of 1 MiB"),
    "parsed size": (lambda p: write(p, b"\x80\4N" + b"\x85" * 5_000_000), "limit of 96 MiB"),
}


@pytest.mark.parametrize("limit", DCP_METADATA)
def test_distributed_checkpoint_past_a_limit(capped, run, limit):
    make, words = DCP_METADATA[limit]
    save_files(run, [1, 2])
    make(run / "checkpoint-3/.metadata")
    write(run / "checkpoint-3/__0_0.distcp")
    tree = capped()
    assert_view_fails(tree, "run/weights/checkpoint-3", ".metadata", words)
    assert_neighbours_work(tree, "checkpoint-3")


def test_a_rank_count_is_not_taken_on_trust(capped, run):
    save_files(run, [1, 2])
    files = zero_files(weights(3), 2, 2)
    files[rank_name(0)]["optimizer_state_dict"]["partition_count"] = [1 << 62]
    save_tag(run / "checkpoint-3", files)
    tree = capped()
    assert_view_fails(tree, "run/weights/checkpoint-3", f"lacks {rank_name(2)}")
    assert_neighbours_work(tree, "checkpoint-3")


def test_keys_that_nearly_name_a_metric_are_passed_over_quickly(capped, run):
    keys = {f"loss_{number:030}x": 0.5 for number in range(2000)}
    for step in 1, 2:
        save(run / f"checkpoint-{step}.pth", {"model": weights(step), **keys, "val_loss": step})
    assert os.readlink(capped() / "run/best") == "checkpoint-1.pth"


def test_a_long_training_history_gives_best_in_little_memory(capped, run):
    step = '{"epoch": 0.1, "grad_norm": 1.5, "learning_rate": 1e-4, "loss": 2.5, "step": 1},\n'
    scores = '{"eval_loss": 0.25, "step": 1}, {"eval_loss": 0.5, "step": 2}'
    for number in 1, 2:
        folder = save_folder(run / f"checkpoint-{number}", weights(number))
        write(folder / "trainer_state.json", f'{{"log_history": [{step * 350_000}{scores}]}}')
    assert os.readlink(capped() / "run/best") == "checkpoint-1"


SCORES = '{"iteration": 1, "AP": 2}\n{"iteration": 2, "AP": 1}'
SIDECARS = {
    "checkpoint-2/trainer_state.json": lambda: f'{{"log_history": [], "a": [{"{}," * 10 * MIB}0]}}',
    "metrics.json": lambda: f'{{"a": [{"{}," * 10 * MIB}0]}}\n{SCORES}',
    "summary.csv": lambda: "epoch,AP\n" + "1\n" * 15 * MIB,
    "best_k_models.yaml": lambda: "".join(f"{n}: 1\n" for n in range(100_001)),
}


@pytest.mark.parametrize("name", SIDECARS)
def test_a_bloated_sidecar_costs_at_most_the_metric(capped, run, name):
    for step in 1, 2:
        save_folder(run / f"checkpoint-{step}", weights(step))
    write(run / name, SIDECARS[name]())
    tree = capped(*[] if name.endswith("yaml") else ["--metric=AP"])
    assert index(tree / "run")["latest"] == "checkpoint-2"
    assert_view(tree / "run/weights/latest", weights(2))
    if name == "metrics.json":
        assert os.readlink(tree / "run/best") == "checkpoint-1"
    else:
        assert_logged(tree, name, "limit of")


def test_ls_lists_as_many_tensors_as_a_file_may_have(mount, source):
    big.safetensors_file(source / "many.safetensors", map(big.empty_tensor, range(500_000)))
    listed = run_ckptfs("ls", mount(source) / "many.safetensors")
    assert listed.returncode == 0, listed.stderr
    assert listed.stdout.endswith("500,000 tensors, 0 elements, 0 B\n")
