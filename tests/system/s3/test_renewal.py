"""Refusals that MinIO cannot give on cue, from a gate in front of it. The keys are MinIO's own."""

import errno
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.aws import Home, client, forward, refusal, section, serving
from support.runs import MB, assert_logged, names, raises_errno
from support.s3 import CREDENTIALS

ROLES = "/latest/meta-data/iam/security-credentials/"


class Gate:
    """Lets only the newest keys through, and hands them out as a container or an instance would."""

    def __init__(self, s3, home):
        keys = {name.lower(): value for name, value in CREDENTIALS.items()}
        self.sts = client("sts", s3.endpoint, keys)
        self.upstream, self.home = s3.endpoint, home
        self.handed_out, self.outages = 0, 0
        self.rotate()

    def rotate(self):
        role = {"RoleArn": "arn:aws:iam::123456789012:role/reader", "RoleSessionName": "test"}
        keys = self.sts.assume_role(**role)["Credentials"]
        keys["Expiration"] = keys["Expiration"].isoformat()
        stored = {
            "aws_access_key_id": keys["AccessKeyId"],
            "aws_secret_access_key": keys["SecretAccessKey"],
            "aws_session_token": keys["SessionToken"],
        }
        self.home.write("keys.json", json.dumps({"Version": 1, **keys}))
        self.home.write("keys.ini", section("default", **stored))
        self.home.write("token", keys["AccessKeyId"] + "\n")
        self.keys = keys

    def store(self, request):
        if re.search("Credential=(.*?)/", request.headers["Authorization"])[1] != self.key_id:
            return refusal(400, "ExpiredToken")
        return forward(request, self.upstream)

    @property
    def key_id(self):
        return self.keys["AccessKeyId"]

    def service(self, request):
        headers = request.headers
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return (200 if headers["x-aws-ec2-metadata-token-ttl-seconds"] else 400), {}, b"pass"
        header = "Authorization" if request.path == "/keys" else "x-aws-ec2-metadata-token"
        if headers[header] != (self.key_id if request.path == "/keys" else "pass"):
            return 401, {}, b""
        if request.path == ROLES:
            return 200, {}, b"reader\n"
        assert request.path in ("/keys", ROLES + "reader")
        if self.outages:
            self.outages -= 1
            return 500, {}, b""
        self.handed_out += 1
        keys = dict(self.keys)
        keys["Token"] = keys.pop("SessionToken")
        return 200, {}, json.dumps(keys).encode()


@pytest.fixture
def home(tmp_path, s3):
    return Home(tmp_path, s3.endpoint)


@pytest.fixture
def gate(s3, home):
    gate = Gate(s3, home)
    with serving(gate.store) as gate.endpoint, serving(gate.service) as gate.service_url:
        yield gate


def environment_for(provider, gate):
    home = gate.home
    if provider == "process":
        command = "sh -c 'cd; echo >>runs; cat keys.json'"
        home.write(".aws/config", section("default", credential_process=command))
    variables = {
        "process": {},
        "file": {"AWS_SHARED_CREDENTIALS_FILE": "~/keys.ini"},
        "container": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{gate.service_url}/keys",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": home.path / "token",
        },
        "instance": {
            "AWS_EC2_METADATA_DISABLED": "false",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": gate.service_url,
        },
    }
    # The store is also the proxy, where a request for keys would fail.
    return home.env(AWS_ENDPOINT_URL=gate.endpoint, http_proxy=gate.endpoint, **variables[provider])


@pytest.mark.parametrize("provider", ["file", "process", "container", "instance"])
def test_keys_that_run_out_in_a_read_are_renewed_once(mount, bucket, gate, provider):
    data = os.urandom(32 * MB)
    bucket.put("data", data)
    tree = mount(bucket.url(), env=environment_for(provider, gate))
    with (tree / "data").open("rb") as file, ThreadPoolExecutor(8) as pool:
        assert os.pread(file.fileno(), 4, 0) == data[:4]
        gate.rotate()
        parts = pool.map(lambda n: os.pread(file.fileno(), 4 * MB, n * 4 * MB), range(8))
        assert b"".join(parts) == data
    if provider == "process":
        assert (gate.home.path / "runs").read_text() == "\n\n"
    elif provider != "file":
        assert gate.handed_out == 2
    assert gate.keys["SessionToken"] not in tree.log()


def test_read_waits_for_a_provider_that_is_down(mount, bucket, gate):
    bucket.put("a", b"text")
    tree = mount(bucket.url(), env=environment_for("container", gate))
    gate.outages = 1
    gate.rotate()
    assert (tree / "a").read_text() == "text"
    assert gate.outages == 0


def test_keys_that_cannot_be_renewed_are_denied_until_they_are(mount, bucket, gate):
    bucket.put("a", b"text")
    tree = mount(bucket.url(), env=environment_for("file", gate))
    assert names(tree.path) == {"a"}
    gate.keys = {"AccessKeyId": "none"}
    with raises_errno(errno.EACCES):
        (tree / "a").read_text()
    assert_logged(tree, "ExpiredToken", "keys.ini")
    gate.rotate()
    assert (tree / "a").read_text() == "text"


def test_archived_object_says_to_restore_it_and_then_reads(mount, home, s3, bucket):
    bucket.put_many({"cold": b"cold", "warm": b"warm"})
    archived = {f"/{bucket.name}/cold"}

    def answer(request):
        if request.path in archived:
            return refusal(403, "InvalidObjectState")
        return forward(request, s3.endpoint)

    with serving(answer) as endpoint:
        tree = mount(bucket.url(), env=home.env(AWS_ENDPOINT_URL=endpoint, **CREDENTIALS))
        with raises_errno(errno.EACCES):
            (tree / "cold").read_text()
        assert_logged(tree, bucket.url("cold"), "restore it")
        assert (tree / "warm").read_text() == "warm"
        archived.clear()
        assert (tree / "cold").read_text() == "cold"
