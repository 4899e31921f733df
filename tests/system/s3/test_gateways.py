"""Gateways that are not quite S3, as mocks: poor ETags, a CDN, and other addresses."""

import errno
import os
import time
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit

import pytest

from support.aws import refusal, serving
from support.mount import run_ckptfs
from support.runs import MB, raises_errno, write
from support.s3 import CREDENTIALS
from support.stores import assert_bytes, noise
from support.web import File

SIZE = 24 * MB
OLD, NEW = noise(1, SIZE), noise(2, SIZE)
CONSTANT = f'"{"0" * 32}-1"'


class Gateway:
    """One bucket, whose objects all have the same ETag, if any. It ignores conditions."""

    def __init__(self, etag):
        self.etag, self.objects, self.clock = etag, {}, 1_700_000_000

    def put(self, key, data):
        self.clock += 1
        self.objects[key] = File(data, etag=None), self.clock

    def listing(self, prefix):
        xml = ""
        for key, (file, seconds) in sorted(self.objects.items()):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash:
                xml += f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
            elif key.startswith(prefix):
                date = time.strftime("%Y-%m-%dT%H:%M:%S.250Z", time.gmtime(seconds))
                xml += f"<Contents><Key>{key}</Key><Size>{len(file.data)}</Size>"
                xml += f"<LastModified>{date}</LastModified><ETag>{self.etag}</ETag></Contents>"
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{xml}</ListBucketResult>"

    def read(self, request, key):
        file, seconds = self.objects[key]
        status, headers, body = file(request)
        headers |= {"ETag": self.etag} if self.etag else {}
        return status, {**headers, "Last-Modified": formatdate(seconds, usegmt=True)}, body

    def __call__(self, request):
        target = urlsplit(request.path)
        key = target.path.removeprefix("/bucket/")
        if target.query:
            return 200, {}, self.listing(parse_qs(target.query).get("prefix", [""])[0]).encode()
        if source := request.headers["X-Amz-Copy-Source"]:
            self.put(key, self.objects[source.removeprefix("/bucket/")][0].data)
            return 200, {}, b"<CopyObjectResult/>"
        if request.command == "PUT":
            self.put(key, request.rfile.read(int(request.headers["Content-Length"])))
            return 200, {"ETag": f'"{self.objects[key][0].digest}"'}, b""
        if request.command == "DELETE":
            self.objects.pop(key, None)
            return 204, {}, b""
        return self.read(request, key) if key in self.objects else refusal(404, "NoSuchKey")


@pytest.fixture
def mount_at(mount):
    def start(endpoint, *arguments, cache=None):
        env = {**CREDENTIALS, "AWS_SESSION_TOKEN": "hunter2"}
        return mount(f"--s3-endpoint={endpoint}", *arguments, "s3://bucket", env=env, cache=cache)

    return start


def start_of(path):
    with path.open("rb") as file:
        return file.read(100)


@pytest.mark.parametrize("etag", ["", CONSTANT, '"kept"'])
def test_a_file_that_is_replaced_beneath_the_gateway_is_read_anew(mount_at, etag):
    gateway = Gateway(etag)
    gateway.put("data", OLD[:1000])
    with serving(gateway) as endpoint:
        tree = mount_at(endpoint, "--refresh=0")
        assert start_of(tree / "data") == OLD[:100]
        gateway.put("data", NEW[:1000])
        assert start_of(tree / "data") == NEW[:100]
        tree.stop()
        gateway.put("data", OLD[1000:2000])
        assert start_of(mount_at(endpoint, cache=tree.cache) / "data") == OLD[1000:1100]


@pytest.mark.parametrize("etag", ["", CONSTANT])
def test_an_open_file_without_a_real_etag_never_mixes_versions(mount_at, etag):
    gateway = Gateway(etag)
    gateway.put("data", OLD)
    with serving(gateway) as endpoint, (mount_at(endpoint) / "data").open("rb") as file:
        gateway.put("data", NEW)
        with raises_errno(errno.ESTALE):
            os.pread(file.fileno(), 4, SIZE - 4)


def test_uploads_to_a_gateway_that_keeps_no_etags(mount_at, source):
    gateway = Gateway("")
    with serving(gateway) as endpoint:
        tree = mount_at(endpoint, "--writable", "--upload=s3://bucket", source)
        for content in OLD[:1000], NEW[:1000]:
            write(tree / "run/last.ckpt", content)
            assert run_ckptfs("sync", tree.path).stderr == ""
            assert gateway.objects["run/last.ckpt"][0].data == content


def test_reads_follow_a_redirect_to_a_cdn_without_any_secret(mount_at):
    gateway, seen = Gateway('"first"'), []
    gateway.put("data", OLD)
    gateway.put("other", OLD)
    files = {"/first": File(OLD), "/second": File(NEW)}

    def cdn(request):
        seen.append(str(request.headers).lower())
        return files[request.path](request)

    def redirect(request, key):
        if request.command == "HEAD":
            return Gateway.read(gateway, request, key)
        return 302, {"Location": f"{address}/{gateway.etag.strip('"')}"}, b""

    gateway.read = redirect
    with serving(cdn) as address, serving(gateway) as endpoint:
        tree = mount_at(endpoint)
        assert_bytes((tree / "data").read_bytes(), OLD)
        with (tree / "other").open("rb") as file:
            gateway.etag = '"second"'
            with raises_errno(errno.ESTALE):
                os.pread(file.fileno(), 4, SIZE - 4)
    assert not [each for each in seen if "x-amz" in each or "authorization" in each]


def test_a_store_that_refuses_the_path_style_is_addressed_by_host(mount):
    gateway = Gateway('"a"')
    gateway.put("data", b"text")

    def proxy(request):
        if not request.headers["Host"].startswith("bucket."):
            return refusal(400, "PathStyleRequestNotAllowed")
        target = urlsplit(request.path)
        request.path = f"/bucket{target.path}?{target.query}"
        return gateway(request)

    with serving(proxy) as address:
        endpoint = address.replace("127.0.0.1", "store.localhost")
        env = {**CREDENTIALS, "http_proxy": address}
        tree = mount(f"--s3-endpoint={endpoint}", "s3://bucket", env=env)
        assert (tree / "data").read_text() == "text"


def test_throttling_under_400_is_waited_out_for_as_long_as_the_store_asks(mount_at):
    gateway, times = Gateway('"a"'), []
    gateway.put("data", b"text")
    refusals = [(503, {"Retry-After": "1"}, b""), refusal(400, "PriorRequestNotComplete")]
    refusals.append(refusal(400, "KMS.ThrottlingException"))

    def read(request, key):
        times.append(time.monotonic())
        return refusals.pop(0) if refusals else Gateway.read(gateway, request, key)

    gateway.read = read
    with serving(gateway) as endpoint:
        assert (mount_at(endpoint) / "data").read_text() == "text"
    assert times[1] - times[0] >= 1


def test_a_message_is_quoted_without_the_token(source, tmp_path):
    message = f"Ask the team. Bad token hunter2 or {'b' * 300}.\nx-amz-date: 1"
    body = f"<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>".encode()
    with serving(lambda _: (403, {}, body)) as endpoint:
        place = f"--s3-endpoint={endpoint}", f"--cache-dir={tmp_path}/cache"
        env = {**CREDENTIALS, "AWS_SESSION_TOKEN": "hunter2"}
        told = run_ckptfs(*place, "s3://bucket", source, env=env).stderr
    assert 'AccessDenied: "Ask the team. Bad token (hidden) or (hidden)."' in told


def test_an_instance_starts_in_its_own_region(source, tmp_path):
    """The proxy lets nothing through."""
    hosts = []
    pages = {
        "/latest/api/token": b"pass",
        "/latest/meta-data/placement/region": b"eu-north-1",
        "/latest/meta-data/iam/security-credentials/": b"role",
    }

    def answer(request):
        if request.command == "CONNECT":
            hosts.append(request.path)
            return 403, {}, b""
        keys = b'{"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c"}'
        return 200, {}, pages.get(request.path, keys)

    with serving(answer) as mock:
        env = {"AWS_EC2_METADATA_DISABLED": "false", "AWS_EC2_METADATA_SERVICE_ENDPOINT": mock}
        env["https_proxy"] = mock
        run_ckptfs(f"--cache-dir={tmp_path}/cache", "s3://bucket", source, env=env)
    assert hosts == ["bucket.s3.eu-north-1.amazonaws.com:443"]
