"""Readahead that goes by a checkpoint's format."""

import json
import os
import pickle

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save

from support.dcp import save_sparse
from support.mount import run_ckptfs, wait_until
from support.runs import MB, large_weights
from support.tensors import assert_same


def is_idle(tree):
    transfers = json.loads(run_ckptfs("status", "--json", tree.path).stdout)["transfers"]
    return transfers["running"] + transfers["queued"] == 0


def test_the_next_shard_is_fetched_once_two_have_been_read(mount_s3, bucket, proxy):
    shards = {
        f"model-{n:05}-of-00004.safetensors": save(large_weights(n, 4 * MB)) for n in range(1, 5)
    }
    bucket.put_many(shards)
    first, second, third, fourth = shards
    tree = mount_s3("--refresh=3600", bucket.url())

    def fetched(name):
        exchanges = proxy.traffic().exchanges
        return sum(each.fetched for each in exchanges if name in each.request.target)

    assert (tree / first).read_bytes() == shards[first]
    assert fetched(second) < MB
    assert (tree / second).read_bytes() == shards[second]
    wait_until(lambda: fetched(third) >= len(shards[third]), 60)
    assert fetched(fourth) < MB


def test_a_load_goes_on_when_its_file_is_opened_again(mount_s3, bucket, proxy):
    content = save(large_weights(1, 48 * MB))
    bucket.put_many({"model.safetensors": content})
    tree = mount_s3("--refresh=3600", bucket.url())

    def read_a_little(offset):
        with (tree / "model.safetensors").open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            assert os.pread(file.fileno(), 1_500_000, offset) == content[offset:][:1_500_000]
            wait_until(lambda: is_idle(tree), 60)
        return proxy.traffic().fetched_data

    assert read_a_little(0) < 20 * MB
    assert read_a_little(24 * MB) >= len(content)


def test_a_distributed_checkpoint_is_fetched_once(mount_s3, bucket, proxy, run):
    def state(seed):
        torch.manual_seed(seed)
        return {
            part: {str(n): torch.randn(100_000 + n * 7919 % 50_000) for n in range(16)}
            for part in ("model", "optimizer")
        }

    dcp.save(state(1), checkpoint_id=run / "step-1", no_dist=True)
    tree, loaded = mount_s3(bucket.upload(run)), state(2)
    dcp.load(loaded, checkpoint_id=tree / "step-1", no_dist=True)
    for part, want in state(1).items():
        assert_same(loaded[part], want)
    size = sum(file.stat().st_size for file in run.glob("step-1/*"))
    assert proxy.traffic().fetched_data < 1.1 * size


def test_a_rank_s_other_files_follow_but_not_their_optimizer_state(mount_s3, bucket, proxy, run):
    torch.manual_seed(1)
    state = {
        part: {str(n): torch.randn(size) for n in range(12)}
        for part, size in [("model", 400_000), ("optimizer", 1_000_000)]
    }
    writer = dcp.FileSystemWriter(run / "step-1", thread_count=2)
    dcp.save(state, storage_writer=writer, no_dist=True)
    stored = dcp.FileSystemReader(run / "step-1").read_metadata().storage_data
    places = {index.fqn: item.relative_path for index, item in stored.items()}
    first = [name for name in state["model"] if places[f"model.{name}"] == "__0_0.distcp"]
    tree = mount_s3("--refresh=3600", bucket.upload(run))

    loaded = {name: torch.empty(400_000) for name in first}
    dcp.load({"model": loaded}, checkpoint_id=tree / "step-1", no_dist=True)
    assert_same(loaded, {name: state["model"][name] for name in first})

    def fetched():
        exchanges = proxy.traffic().exchanges
        return sum(each.fetched for each in exchanges if "__0_1" in each.request.target)

    others = (12 - len(first)) * 4 * 400_000
    wait_until(lambda: fetched() >= others > 0, 60)
    assert fetched() < others + MB


def test_a_large_first_tensor_does_not_bring_the_optimizer_state(mount_s3, bucket, proxy, run):
    torch.manual_seed(1)
    state = {
        part: {str(n): torch.randn(2_000_000) for n in range(count)}
        for part, count in [("model", 2), ("optimizer", 6)]
    }
    dcp.save(state, checkpoint_id=run / "step-1", no_dist=True)
    tree = mount_s3("--refresh=3600", bucket.upload(run))

    loaded = {name: torch.empty(2_000_000) for name in state["model"]}
    dcp.load({"model": loaded}, checkpoint_id=tree / "step-1", no_dist=True)
    assert_same(loaded, state["model"])
    # Before Linux 6.6 the kernel reads on by itself, for up to two windows of 4 MiB.
    assert proxy.traffic().fetched_data < 16_000_000 + 12 * MB


def test_a_replicated_tensor_does_not_bring_the_rank_that_stored_it(mount_s3, bucket, proxy, run):
    shared = torch.randn(500, 1000)
    shapes = {"shared": (1000, 1000)} | {str(n): (1000, 1000) for n in range(12)}
    save_sparse(run / "step-1", shapes, {"shared": shared.repeat(2, 1)}, ranks=2)
    metadata = dcp.FileSystemReader(run / "step-1").read_metadata()
    entry = metadata.state_dict_metadata["model.shared"]
    entry.size, entry.chunks = shared.shape, entry.chunks[:1]
    (run / "step-1/.metadata").write_bytes(pickle.dumps(metadata))
    tree = mount_s3("--refresh=3600", bucket.upload(run))

    loaded = {"shared": torch.empty_like(shared)}
    dcp.load({"model": loaded}, checkpoint_id=tree / "step-1", no_dist=True)
    assert_same(loaded, {"shared": shared})
    # Before Linux 6.6, and in a small file, the kernel reads on by itself.
    assert proxy.traffic().fetched_data < 12 * MB


def test_shards_that_outgrow_the_cache_are_not_fetched_whole_for_their_headers(
    mount_s3, bucket, proxy
):
    shard = save(large_weights(1, 64 * MB))
    bucket.put_many({"model-00001-of-00008.safetensors": shard})
    tree = mount_s3("--refresh=3600", "--cache-size=160M", bucket.url())
    with (tree / "model-00001-of-00008.safetensors").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        assert file.read(2 * MB) == shard[: 2 * MB]
        wait_until(lambda: is_idle(tree), 60)
        assert proxy.traffic().fetched_data < 4 * MB
    assert (tree / "model-00001-of-00008.safetensors").read_bytes() == shard
    assert proxy.traffic().fetched_data < 1.1 * len(shard)
