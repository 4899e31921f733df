"""Uploads to stores that ignore, refuse or misread conditions, and what company buckets demand."""

import re

import pytest

from support.faults import Canned, Only, Unavailable
from support.hdfs_faults import Pause
from support.mount import run_ckptfs, wait_until
from support.runs import MB, write
from support.s3 import CREDENTIALS, KMS_KEY
from support.s3_faults import (
    DeniesAbsence,
    IgnoresConditions,
    LateFailure,
    RefusesConditions,
    SlowCompletion,
    WantsBareEtags,
    is_completion,
)
from support.stores import assert_bytes, noise
from support.uploads import leftovers

NAME = "run/last.ckpt"


def sent(node, pattern):
    exchanges = node.store.proxy.traffic(0).exchanges
    return [each for each in exchanges if re.search(pattern, each.request.line)]


def assert_saves(node, seed, size):
    write(node.tree / NAME, noise(seed, size))
    node.sync()
    assert_bytes(node.store.files.get(NAME), noise(seed, size))


def test_a_store_that_ignores_conditions_keeps_what_came_during_the_parts(s3_node, tmp_path):
    node = s3_node
    node.store.inject(Only(Pause(tmp_path / "go"), "partNumber=2"))
    write(node.mount() / NAME, noise(1, 9 * MB))
    wait_until(lambda: sent(node, "partNumber=2"), 60)
    node.store.files.put(NAME, b"theirs")
    node.store.inject(IgnoresConditions())
    write(tmp_path / "go")
    assert "conflict" in node.try_sync().stderr
    assert node.store.files.get(NAME) == b"theirs"


@pytest.mark.parametrize(
    "habit",
    [RefusesConditions(501), RefusesConditions(400), WantsBareEtags(), DeniesAbsence()],
    ids=["501", "400", "bare", "403"],
)
def test_a_habit_is_learned_and_no_part_goes_twice(s3_node, habit):
    node = s3_node
    node.store.inject(habit)
    tree = node.mount()
    for seed, size in enumerate([9 * MB, 9 * MB, 1000, 1000]):
        assert_saves(node, seed, size)
    assert len(sent(node, rf"PUT \S+{NAME}\?partNumber")) == 4
    node.store.proxy.reset()
    assert_saves(node, 5, 1000)
    assert [each.status for each in sent(node, rf"PUT \S+{NAME} ")] == [200]
    assert tree.log().count("no conditional writes") == isinstance(habit, RefusesConditions)


def test_a_completion_that_sends_only_spaces_is_waited_for(s3_node):
    node = s3_node
    node.store.inject(SlowCompletion(seconds=11))
    write(node.mount("--timeout=2") / NAME, noise(1, 9 * MB))
    wait_until(lambda: any(each.fetched for each in sent(node, r"POST .*uploadId")), 120)
    wait_until(lambda: not node.states(), 120)
    assert sum(is_completion(each.request) for each in sent(node, NAME)) == 1
    assert_bytes(node.store.files.get(NAME), noise(1, 9 * MB))


def test_a_part_that_fails_after_more_than_the_timeout_goes_again_alone(s3_node):
    node = s3_node
    node.store.proxy.shape(rate=2 * MB)
    node.store.inject(Only(LateFailure(), "partNumber=1", times=1))
    node.mount("--timeout=3")
    write(node.tree / NAME, noise(1, 9 * MB))
    wait_until(lambda: len(sent(node, "partNumber=1")) > 1, 120)
    node.store.proxy.shape()
    wait_until(lambda: not node.states(), 120)
    assert len(sent(node, "POST .*uploads=")) == 1
    assert_bytes(node.store.files.get(NAME), noise(1, 9 * MB))


def test_finished_parts_outlast_an_outage(s3_node):
    node = s3_node
    node.store.inject(Only(Unavailable(), "partNumber=3"))
    write(node.mount("--timeout=6") / NAME, noise(1, 17 * MB))
    wait_until(lambda: "retrying" in node.states().values(), 120)
    node.store.inject(None)
    wait_until(lambda: not node.states(), 120)
    assert [each.status for each in sent(node, "partNumber=1")].count(200) == 1
    assert_bytes(node.store.files.get(NAME), noise(1, 17 * MB))
    assert leftovers(node.store) == []


def test_every_object_is_encrypted_with_the_key_and_every_request_is_paid_for(s3_node):
    node = s3_node
    node.mount(f"--s3-sse-kms-key-id={KMS_KEY}", "--s3-requester-pays")
    for seed, size in enumerate([1000, 9 * MB]):
        assert_saves(node, seed, size)
        files = node.store.files
        for key in files.keys():  # noqa: SIM118
            head = files.client.head_object(Bucket=files.name, Key=key)
            assert head["ServerSideEncryption"] == "aws:kms"
            assert head["SSEKMSKeyId"].endswith(KMS_KEY)
    assert {each.request.get("X-Amz-Request-Payer") for each in sent(node, "")} == {"requester"}
    assert_bytes((node.store.mount(files.url()) / NAME).read_bytes(), noise(1, 9 * MB))


@pytest.mark.parametrize("size", [1000, 9 * MB])
def test_storage_class(s3_node, size):
    node, files = s3_node, s3_node.store.files
    node.mount("--s3-storage-class=reduced_redundancy")
    assert_saves(node, 1, size)
    head = files.client.head_object(Bucket=files.name, Key=NAME)
    assert head["StorageClass"] == "REDUCED_REDUNDANCY"


@pytest.mark.parametrize("size", [1000, 9 * MB])
def test_a_key_that_minio_lacks_is_named_as_the_cause(s3_node, size):
    write(s3_node.mount("--s3-sse-kms-key-id=mistyped") / NAME, noise(1, size))
    assert "check --s3-sse-kms-key-id" in s3_node.try_sync().stderr


def test_a_refusal_is_quoted_with_its_remedy(s3_node):
    node = s3_node
    message = "User: me is not authorized to perform: kms:GenerateDataKey on this resource"
    body = f"<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>"
    node.store.inject(Only(Canned(403, body), "uploads=$"))
    write(node.mount() / NAME, noise(1, 9 * MB))
    told = node.try_sync().stderr
    assert message in told
    assert "allowed kms:Decrypt" in told


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--s3-sse=rot13"], "write AES256, aws:kms"),
        (["--s3-sse=AES256", "--s3-sse-kms-key-id=key"], "goes with --s3-sse=aws:kms"),
        (["--s3-sse-kms-key-id=a\r\nx-amz-acl: public-read"], "takes a key's ARN"),
        (["--s3-storage-class=deep_archive"], "without a restore"),
    ],
)
def test_bad_settings_are_refused_before_any_request(proxy, bucket, source, options, words):
    place = f"--s3-endpoint={proxy.endpoint()}", f"--cache-dir={source}/../cache"
    done = run_ckptfs(*options, *place, bucket.url(), source, env=CREDENTIALS)
    assert done.returncode == 3
    assert words in done.stderr
    assert proxy.traffic(0).requests == 0
