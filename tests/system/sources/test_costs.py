"""Requests and bytes that must not grow with a bucket, a run or an archive."""

import io
import os
import subprocess
import tarfile

import pytest
import safetensors.torch

from support.faults import NoRecursiveListings
from support.mount import run_ckptfs
from support.runs import assert_view, names, weights
from support.stores import noise

# No listing ages while a test runs.
KEEP = "--refresh=3600"
MODEL = safetensors.torch.save(weights(1))


def sweep(runs, steps=3):
    return {
        f"run-{run}/checkpoint-{step}/model.safetensors": MODEL
        for run in range(runs)
        for step in range(steps)
    }


def find(tree):
    command = ["find", tree.path, "-printf", r"%P %y %m", "(", "-type", "f"]
    command += ["-printf", r" %s %T@\n", "-o", "-printf", r"\n", ")"]
    return sorted(subprocess.check_output(command, text=True).splitlines())


def listings(proxy):
    targets = [each.request.target for each in proxy.traffic().exchanges]
    return [target for target in targets if "list-type=" in target]


def recursive(proxy):
    return [target for target in listings(proxy) if "delimiter=" not in target]


def test_a_walk_takes_a_few_listings_and_shows_the_same(bucket, proxy, mount_s3):
    odd = ["run-7/empty/", "run-7/old_$folder$", "run-7/a b+c/d%20é", "run-7-x/y", "run-7.z"]
    bucket.put_many({**sweep(30), **dict.fromkeys(odd, b"")})
    tree = mount_s3(KEEP, f"all={bucket.url()}")
    shown = find(tree)
    assert len(listings(proxy)) < 20
    assert "all/run-9/latest l 777" in shown

    proxy.inject(NoRecursiveListings())
    assert find(mount_s3(KEEP, f"all={bucket.url()}")) == shown


def test_folders_that_are_no_runs_cost_a_walk_no_listings(bucket, proxy, mount_s3):
    bucket.put_many({**sweep(30), **{f"run-{run}-logs/out.txt": b"x" for run in range(30)}})
    assert "run-9/avg/all l 777" in find(mount_s3(KEEP, bucket.url()))
    assert len(listings(proxy)) < 20


@pytest.mark.parametrize("steps", [3, 40])
def test_a_walk_examines_the_ten_newest_checkpoints_of_a_run(bucket, proxy, mount_s3, steps):
    bucket.put_many(sweep(3, steps))
    tree = mount_s3(KEEP, bucket.url())
    assert "run-2/avg/all l 777" in find(tree)
    reads = [each.request.target for each in proxy.traffic().exchanges if each.reads_object]
    assert len(set(reads)) == 3 * min(steps, 10)
    assert len(reads) < 2 * len(set(reads))


def test_all_of_many_checkpoints_is_resolved_when_it_is_read(bucket, mount_s3):
    bucket.put_many({**sweep(1, 40), "run-0/checkpoint-7/model.safetensors": MODEL[:-1]})
    link = mount_s3(KEEP, bucket.url()) / "run-0/avg/all"
    # cpio and bsdtar read only as much of a link as its size allows.
    size = link.lstat().st_size
    assert os.readlink(link) == "+".join(str(step) for step in range(40) if step != 7)
    assert size >= len(os.readlink(link))
    assert_view(link, weights(1))


def test_a_walk_of_a_writable_mount_reads_no_object(bucket, proxy, mount_s3, source):
    bucket.put_many(sweep(30))
    shown = find(mount_s3(KEEP, "--writable", source, bucket.url()))
    assert sum("model.safetensors" in line for line in shown) == 90
    assert proxy.traffic().requests < 20


def test_a_walk_goes_by_the_records(s3_node, proxy):
    tree = s3_node.mount()
    for key, content in sweep(12).items():
        (tree / key).parent.mkdir(parents=True)
        (tree / key).write_bytes(content)
        (tree / key).chmod(0o640)
    s3_node.sync()
    subprocess.run(["rm", "-r", tree / "run-9/checkpoint-2"], check=True)
    s3_node.sync()
    tree.stop()

    proxy.reset()
    shown = find(s3_node.store.mount(KEEP, s3_node.store.files.url()))
    assert len(listings(proxy)) < 25
    assert sum("model.safetensors f 640" in line for line in shown) == 35
    proxy.inject(NoRecursiveListings())
    assert find(s3_node.store.mount(KEEP, s3_node.store.files.url())) == shown


def test_what_a_walk_listed_is_no_fresher_than_any_listing(bucket, mount_s3):
    bucket.put_many(sweep(10))
    tree = mount_s3(KEEP, bucket.url())
    find(tree)
    for run in 7, 8, 9:
        bucket.put(f"run-{run}/checkpoint-3/model.safetensors", MODEL)
    assert (tree / "run-7/checkpoint-3").is_dir()
    assert run_ckptfs("resolve", tree / "run-8/latest").stdout.strip().endswith("checkpoint-3")
    assert run_ckptfs("refresh", tree.path).returncode == 0
    assert "run-9/checkpoint-3 d 755" in [line.replace("555", "755") for line in find(tree)]


def test_a_few_listings_and_a_load_are_no_walk(bucket, proxy, mount_s3):
    bucket.put_many(sweep(10))
    tree = mount_s3(KEEP, bucket.url())
    for folder in "", "run-1", "run-1/latest", "run-1/avg", "run-1/avg/all":
        assert names(tree / folder)
    assert (tree / "run-1/latest/model.safetensors").read_bytes() == MODEL
    for run in range(10):
        subprocess.run(["ls", "-l", tree / f"run-{run}"], check=True, stdout=subprocess.DEVNULL)
    assert recursive(proxy) == []


def test_avg_of_a_long_run_lists_only_cheap_links(bucket, proxy, mount_s3):
    bucket.put_many({f"step-{n}-val_loss=0.{n}.safetensors": MODEL for n in range(101, 221)})
    tree = mount_s3(KEEP, bucket.url())
    shown = subprocess.check_output(["ls", "-l", tree / "avg"], text=True)
    assert "last-3 -> 218+219+220" in shown
    assert proxy.traffic().requests <= 20
    assert os.readlink(tree / "avg/best-2") == "101+102"
    assert os.readlink(tree / "avg/all").startswith("101..220~")


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("name", ["{:05}.tar", "{:05}.tar.gz", "shard-{:06}.tar"])
def test_listing_tars_of_samples_fetches_little(bucket, proxy, mount_s3, name):
    samples = {f"{n:06}.jpg": noise(n, 30000) for n in range(70)}
    content = tar(samples, "w:gz" if name.endswith("gz") else "w")
    bucket.put_many({name.format(n): content for n in range(3)})
    tree = mount_s3(bucket.url())
    subprocess.run(["ls", "-l", tree.path], check=True, stdout=subprocess.DEVNULL)
    assert proxy.traffic().fetched < 1e6
    assert len(names(tree.path)) == 3
    assert (tree / name.format(1).split(".")[0] / "000009.jpg").read_bytes() == noise(9, 30000)


def test_checkpoints_that_begin_with_samples_still_have_a_latest(bucket, mount_s3):
    images = {f"images/{n}.png": b"png" for n in range(20)}
    content = tar({**images, "model.safetensors": MODEL})
    bucket.put_many({f"{run}{n}00.tar": content for run in ("a/", "b/checkpoint-") for n in (1, 2)})
    tree = mount_s3(bucket.url())
    assert os.readlink(tree / "a/latest") == "200"
    assert "latest" in names(tree / "b")
