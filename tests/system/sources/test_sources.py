"""Local sources, and several sources laid over each other."""

import os

from support.files import into_tar
from support.mount import wait_until
from support.runs import (
    VIRTUAL,
    assert_absent,
    assert_view,
    cut,
    names,
    save,
    save_files,
    save_folder,
    set_time,
    weights,
    write,
)
from support.tensors import assert_same, load, mean


def test_bytes_sizes_and_times_are_as_stored(mount, source):
    contents = {"empty": b"", "a b/é\n%.bin": os.urandom(3_000_001)}
    for name, data in contents.items():
        os.utime(write(source / name, data), ns=(0, 1_600_000_000_123_456_789))
    tree = mount(source)
    for name, data in contents.items():
        status = (tree / name).stat()
        assert (status.st_size, status.st_mtime_ns) == (len(data), 1_600_000_000_123_456_789)
        assert (tree / name).read_bytes() == data
    assert_absent(tree / "other")


def test_growing_log_reads_on_through_one_descriptor(mount, source):
    log = write(source / "train.log", "one\n")
    with (mount(source) / "train.log").open("rb", buffering=0) as reader:
        assert reader.read() == b"one\n"
        with log.open("ab") as writer:
            writer.write(b"two\n")
        wait_until(lambda: os.pread(reader.fileno(), 100, 4) == b"two\n", 5)


def test_folders_merge_and_the_first_file_wins(mount, tmp_path):
    for name in "first", "second":
        write(tmp_path / name / "notes/both", name)
        write(tmp_path / name / "notes" / name)
    tree = mount(tmp_path / "first", tmp_path / "second")
    assert sorted(os.listdir(tree / "notes")) == ["both", "first", "second"]
    assert (tree / "notes/both").read_text() == "first"


def test_named_sources_go_under_their_names(mount_s3, bucket, run, tmp_path):
    save_files(run, [1])
    save_files(tmp_path / "remote", [2])
    remote = bucket.upload(tmp_path / "remote", "runs")
    tree = mount_s3(f"here={run}", f"there={remote}", f"both={run}", f"both={remote}")
    assert names(tree.path) == {"here", "there", "both"}
    assert os.readlink(tree / "here/latest") == "checkpoint-1.pth"
    assert os.readlink(tree / "there/latest") == "checkpoint-2.pth"
    assert os.readlink(tree / "both/avg/all") == "1+2"


def test_path_with_an_equals_sign_is_no_named_source(mount, tmp_path):
    write(tmp_path / "lr=0.1/a")
    assert names(mount(tmp_path / "lr=0.1").path) == {"a"}


def test_checkpoint_is_never_mixed_from_two_sources(mount, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    save_folder(first / "000100", weights(1))
    write(save_folder(second / "000100", weights(2)) / "extra.txt")
    tree = mount(first, second)
    assert names(tree / "000100") == {"model.safetensors", "optimizer.pt"}
    assert_absent(tree / "000100/extra.txt")
    assert_view(tree / "000100", weights(1))


def test_half_extracted_folder_loses_to_a_whole_remote_tar(mount_s3, bucket, run, tmp_path):
    cut(save(run / "000100/model.safetensors", weights(1)))
    into_tar(save_folder(tmp_path / "remote/000100", weights(1)))
    tree = mount_s3(run, bucket.upload(tmp_path / "remote"))
    assert names(tree / "000100") == {"model.safetensors", "optimizer.pt"}
    assert_view(tree / "latest", weights(1))


def test_half_copied_file_loses_to_a_whole_one(mount, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    save_files(first, [1])
    save_files(second, [1])
    cut(first / "checkpoint-1.pth")
    assert (mount(first, second) / "latest").read_bytes() == (
        second / "checkpoint-1.pth"
    ).read_bytes()


def test_one_run_over_a_local_folder_and_s3(mount_s3, bucket, source, tmp_path):
    """The main job."""
    remote = tmp_path / "remote"
    save_folder(source / "run/000100", weights(100))
    save_folder(remote / "run/000200", weights(200))
    into_tar(save_folder(remote / "run/000300", weights(300)))
    cut(save(source / "run/000400/model.safetensors", weights(400)))
    set_time(write(source / "run/params.yaml", "lr: 0.1\n"), 1_600_000_000)

    run = mount_s3(source, bucket.upload(remote, "runs")) / "run"
    assert names(run) == {"000100", "000200", "000300", "000400", "params.yaml"} | VIRTUAL
    assert (run / "params.yaml").stat().st_mtime == 1_600_000_000
    assert os.readlink(run / "latest") == "000300"
    assert_same(load(run / "latest/model.safetensors"), weights(300))
    assert_view(run / "avg/last-3", mean([weights(100), weights(200), weights(300)]))
