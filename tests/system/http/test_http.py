"""One file by its web address: kinds of server, redirects, TLS and secrets."""

import base64
import dataclasses
import errno
import functools
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from support.files import into_tar
from support.mount import run_ckptfs, wait_until
from support.runs import (
    MB,
    assert_logged,
    assert_view,
    large_weights,
    names,
    raises_errno,
    save_folder,
    set_time,
    size_of,
    weights,
    write,
)
from support.s3 import Bucket, s3_client
from support.tensors import mean
from support.tls import certificate
from support.web import LONG_AGO, File, redirect, refusal, web_site

SIZE = 12 * MB
OLD, NEW = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))
SECRET = "hunter2"
BASIC = base64.b64encode(f"ada:{SECRET}/@é".encode()).decode()
SIGNATURE = f"?b=%2f+%2B&a=~%7E&&Signature={SECRET}=="


def with_password(address):
    return address.replace("//", f"//ada:{SECRET}%2F%40%C3%A9@", 1)


def assert_no_secret(text):
    assert SECRET not in text
    assert BASIC not in text


def presign(bucket, key):
    return bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": key})


@pytest.fixture
def site():
    with web_site() as site:
        yield site


@pytest.fixture
def other_site():
    with web_site() as site:
        yield site


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def tls_site(keys):
    with web_site(keys) as site:
        yield site


@pytest.fixture
def refused(source, tmp_path):
    """refused(address) gives the one line with which the mount fails."""

    def attempt(address, env=None):
        result = run_ckptfs(f"--cache-dir={tmp_path}/cache", address, source, env=env)
        assert (result.returncode, result.stderr.count("\n")) == (3, 1), result.stderr
        assert_no_secret(result.stderr)
        return result.stderr

    return attempt


def test_presigned_archives_on_minio_make_up_a_run(mount, bucket, run):
    for step in 1, 2:
        into_tar(save_folder(run / f"step={step}", weights(step)))
    bucket.upload(run, "a b+é")
    tree = mount(*(f"run={presign(bucket, f'a b+é/step={step}.tar')}" for step in (1, 2)))
    assert os.readlink(tree / "run/latest") == "step=2"
    assert_view(tree / "run/avg/last-2", mean([weights(1), weights(2)]))


def test_only_what_is_read_of_a_tar_is_fetched(mount, bucket, proxy, run):
    state = large_weights(1, 16 * MB)
    into_tar(save_folder(run / "000100", state))
    bucket.upload(run)
    client = s3_client(proxy.endpoint())
    tree = mount(presign(Bucket(client, bucket.name), "000100.tar"))
    assert_view(tree / "000100", state)
    assert proxy.traffic().fetched < 1.2 * size_of(state)


def test_empty_object_and_spoiled_signature_on_minio(mount, bucket, refused):
    bucket.put("empty", b"")
    address = presign(bucket, "empty")
    assert (mount(address) / "empty").read_bytes() == b""
    assert "sign the address afresh" in refused(
        address.replace("Signature=", "Signature=" + SECRET)
    )


def test_pythons_own_server_which_ignores_ranges(mount, source):
    set_time(write(source / "data", OLD), 1_700_000_000)
    with web_site(handler=functools.partial(SimpleHTTPRequestHandler, directory=source)) as site:
        tree = mount(f"{site.origin}/data")
        assert (tree / "data").stat().st_mtime == 1_700_000_000
        assert (tree / "data").read_bytes() == OLD


SERVERS = {
    "ranges": {},
    "short ranges": {"longest_range": 300_001},
    "ranges in chunks": {"framing": "chunks"},
    "ranges and a time": {"etag": None, "modified": LONG_AGO},
    "ranges and a weak ETag": {"etag": "weak"},
    "ranges and no validator": {"etag": None},
    "no ranges": {"ranges": False},
    "no ranges and no size": {"ranges": False, "framing": "chunks"},
    "no ranges and no validator": {"ranges": False, "etag": None},
}


@pytest.mark.parametrize("server", SERVERS)
def test_reads_at_any_offset_despite_broken_connections(mount, site, server):
    file = File(OLD, breaks=[100_000, 50_000, 200_000], **SERVERS[server])
    tree = mount(site.add("/data", file))
    rng = random.Random(1)
    assert (tree / "data").stat().st_size == SIZE
    with (tree / "data").open("rb") as opened:
        for _ in range(20):
            offset, size = rng.randrange(SIZE), rng.randrange(1, MB)
            assert os.pread(opened.fileno(), size, offset) == OLD[offset : offset + size]
    assert not file.breaks


@pytest.mark.parametrize("server", SERVERS)
def test_open_file_never_mixes_two_versions(mount, site, server):
    file = File(OLD, **SERVERS[server])
    tree = mount("--refresh=0.1", site.add("/data", file))

    def shows_the_new_one():
        try:
            return (tree / "data").read_bytes() == NEW[:-1]
        except OSError as error:
            assert error.errno == errno.ESTALE
            return False

    with (tree / "data").open("rb") as opened:
        assert os.pread(opened.fileno(), 4, 0) == OLD[:4]
        site.add("/data", dataclasses.replace(file, data=NEW[:-1]))
        try:
            assert os.pread(opened.fileno(), 4, SIZE - 8) == OLD[-8:-4]
        except OSError as error:
            assert error.errno == errno.ESTALE
    wait_until(shows_the_new_one, 60)


@pytest.mark.parametrize("server", ["ranges", "ranges and a time", "no ranges"])
def test_replacement_of_the_same_size_is_noticed(mount, site, server):
    tree = mount(site.add("/data", File(OLD, **SERVERS[server])))
    with (tree / "data").open("rb") as file:
        site.add(
            "/data", File(NEW, **{**SERVERS[server], "modified": formatdate(1e9, usegmt=True)})
        )
        with raises_errno(errno.ESTALE):
            os.pread(file.fileno(), 4, SIZE - 4)


def test_server_that_ignores_ranges_sends_the_file_once(mount, site):
    tree = mount(site.add("/data", File(OLD, ranges=False)))
    assert not site.downloads()
    with (tree / "data").open("rb") as file, ThreadPoolExecutor(6) as pool:
        offsets = range(SIZE - MB, -1, -MB)
        pieces = pool.map(lambda offset: os.pread(file.fileno(), MB, offset), offsets)
        assert b"".join(reversed(list(pieces))) == OLD
    assert len(site.downloads()) == 1


def test_time_counts_only_once_its_second_is_over(mount, site):
    """The file is written again within that second, and keeps its size and its time."""
    written = File(OLD, etag=None, modified=LONG_AGO)

    def at_first(request):
        site.add("/data", dataclasses.replace(written, data=NEW))
        status, headers, body = written(request)
        return status, {**headers, "Date": LONG_AGO}, body

    tree = mount(site.add("/data", at_first))
    assert len(site.requests) >= 2
    assert not site.downloads()
    assert (tree / "data").read_bytes() == NEW


def test_server_whose_time_is_always_the_present(mount, site):
    def now(request):
        status, headers, body = File(b"text", etag=None)(request)
        time = formatdate(usegmt=True)
        return status, {**headers, "Date": time, "Last-Modified": time}, body

    assert (mount(site.add("/data", now)) / "data").read_bytes() == b"text"


def test_whole_download_needs_a_folder(site, refused, tmp_path):
    address = site.add("/data", File(b"text", etag=None))
    assert "name a folder with room in TMPDIR" in refused(address, {"TMPDIR": f"{tmp_path}/absent"})


def test_server_that_stops_serving_ranges(mount, site):
    file = File(OLD)
    with (mount(site.add("/data", file)) / "data").open("rb") as opened:
        file.ranges = False
        assert os.pread(opened.fileno(), MB, 7 * MB) == OLD[7 * MB : 8 * MB]


def test_second_mount_reads_from_the_cache(mount, site):
    address = site.add("/data", File(OLD))
    first = mount(address)
    assert (first / "data").read_bytes() == OLD
    first.stop()
    site.requests.clear()
    assert (mount(address, cache=first.cache) / "data").read_bytes() == OLD
    assert not site.downloads()


def test_queries_choose_different_files(mount, site):
    address = site.add("/data", lambda r: File(r.path.encode(), etag=None, modified=LONG_AGO)(r))
    tree = mount(f"a={address}?v=1", f"b={address}?v=2")
    assert [(tree / f"{n}/data").read_text() for n in "ab"] == ["/data?v=1", "/data?v=2"]


@pytest.mark.parametrize("written", ["a%20b+%C3%A9=x.txt", "a b+é=x.txt#part"])
def test_name_is_the_decoded_base_name(mount, site, written):
    site.add("/in/a%20b+%C3%A9=x.txt", File(b"text"))
    tree = mount(f"{site.origin.upper()}/in/{written}")
    assert names(tree.path) == {"a b+é=x.txt"}
    assert (tree / "a b+é=x.txt").read_text() == "text"


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirects_keep_the_name_and_are_not_repeated_for_ranges(mount, site, other_site, status):
    site.add("/in/next", redirect(other_site.add("/blob", File(OLD)) + SIGNATURE, status))
    tree = mount("--refresh=600", site.add("/in/here/data", redirect("../next", status)))
    assert (tree / "data").read_bytes() == OLD
    assert not site.downloads()
    assert {each.path for each in other_site.requests} == {"/blob" + SIGNATURE}


def test_redirect_that_has_expired_is_asked_for_again(mount, site, other_site):
    def sign(signature):
        site.add("/data", redirect(f"{other_site.origin}/blob?{signature}"))
        file, denial = File(OLD), refusal(403)
        other_site.add("/blob", lambda r: (file if r.path.endswith(signature) else denial)(r))

    sign("first")
    with (mount("--refresh=600", f"{site.origin}/data") / "data").open("rb") as file:
        assert os.pread(file.fileno(), 4, 0) == OLD[:4]
        sign("second")
        assert file.read() == OLD


def test_secrets_go_to_the_first_origin_only(mount, site, other_site):
    site.add("/last", File(OLD))
    site.add("/second", redirect(other_site.add("/third", redirect(f"{site.origin}/last"))))
    tree = mount(with_password(site.add("/data", redirect("/second"))) + SIGNATURE)
    assert (tree / "data").read_bytes() == OLD
    assert {each.path for each in site.requests} == {"/data" + SIGNATURE, "/second", "/last"}
    assert {each.headers["Authorization"] for each in site.requests} == {f"Basic {BASIC}"}
    assert other_site.requests
    for each in other_site.requests:
        assert_no_secret(f"{each.path} {each.headers}")


def test_secrets_reach_no_log_and_no_file(mount, site, other_site):
    target = other_site.add("/blob", File(OLD)) + SIGNATURE
    address = with_password(site.add("/data", redirect(target))) + SIGNATURE
    tree = mount("--timeout=2", "--refresh=600", address)
    with (tree / "data").open("rb") as file:
        assert os.pread(file.fileno(), 4, 0) == OLD[:4]
        for status, code in (503, errno.EIO), (403, errno.EACCES), (404, errno.ESTALE):
            other_site.add("/blob", refusal(status))
            with raises_errno(code):
                os.pread(file.fileno(), 4, SIZE - 4)
            assert_logged(tree, f"{site.origin}/data", f"HTTP {status}")
    for path in [Path("/proc/self/mounts"), tree.log_file, *tree.cache.rglob("*")]:
        assert_no_secret(path.read_text("latin-1") if path.is_file() else str(path))


def test_outage_is_an_error_and_a_deleted_file_is_absent(mount, site):
    tree = mount("--timeout=2", "--refresh=0.1", site.add("/data", File(b"text")))

    def listing():
        try:
            return names(tree.path)
        except OSError as error:
            return error.errno

    for page, want in (refusal(503), errno.EIO), (refusal(404), set()), (File(b"new"), {"data"}):
        site.add("/data", page)
        wait_until(lambda want=want: listing() == want)
    assert (tree / "data").read_bytes() == b"new"


def test_proxy_comes_from_the_environment(mount, site, other_site):
    address = site.add("/data", File(b"direct"))
    other_site.add(address, File(b"by proxy"))
    env = {"http_proxy": other_site.origin}
    assert (mount(address, env=env) / "data").read_bytes() == b"by proxy"
    assert (mount(address, env={**env, "no_proxy": "127.0.0.1"}) / "data").read_bytes() == b"direct"


@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_tls_with_a_named_authority(mount, site, tls_site, keys, variable):
    address = site.add("/data", redirect(tls_site.add("/blob", File(OLD))))
    assert (mount(address, env={variable: str(keys[1])}) / "data").read_bytes() == OLD


def test_untrusted_server_gets_no_request(tls_site, refused, tmp_path):
    address = with_password(tls_site.add("/data", File(b"text"))) + SIGNATURE
    assert "trusted certificates" in refused(address)
    stranger = certificate(tmp_path)[1]
    assert "trusted certificates" in refused(address, {"CURL_CA_BUNDLE": str(stranger)})
    assert not tls_site.requests


def test_certificate_for_another_host_is_refused(refused, tmp_path):
    keys = certificate(tmp_path, "DNS:other.test")
    with web_site(keys) as site:
        address = site.add("/data", File(b"text"))
        assert "certificate" in refused(address, {"CURL_CA_BUNDLE": str(keys[1])})
        assert not site.requests


def test_redirect_never_leaves_tls_or_http(site, tls_site, keys, refused, tmp_path):
    plain, local = site.add("/plain", File(b"text")), write(tmp_path / "local", "text").as_uri()
    for target in plain, local:
        address = tls_site.add("/data", redirect(target + SIGNATURE))
        assert "not safe to follow" in refused(address, {"CURL_CA_BUNDLE": str(keys[1])})
    assert not site.requests


def test_bad_sources_are_refused_with_the_cause(site, refused):
    endless = File(b"text", ranges=False, framing=None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, words in [
            (f"{site.origin}/missing", "HTTP 404"),
            (site.add("/private", refusal(401)), "check the password"),
            (site.add("/odd", refusal(400)), "HTTP 400"),
            (site.add("/loop", redirect("/loop" + SIGNATURE)), "more than 10 times"),
            (site.add("/endless", endless), "download the file"),
            (f"{site.origin}/folder/", "the address of one file"),
            (site.origin, "the address of one file"),
            (f"{site.origin}/a%2Fb", "the address of one file"),
            ("http://127.0.0.1:port/data", "malformed"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}/data", "cannot reach"),
        ]:
            assert words in refused(with_password(address) + SIGNATURE)


def test_a_token_in_a_redirect_s_path_is_no_new_version(mount, site, other_site):
    file = File(OLD)

    def sign(request):
        return redirect(other_site.add(f"/{len(site.requests)}", file))(request)

    tree = mount("--refresh=0", site.add("/data", sign))
    with (tree / "data").open("rb") as opened:
        assert names(tree.path) == {"data"}
        assert opened.read() == OLD


def test_two_files_whose_etags_are_made_of_time_and_size_stay_apart(mount, site):
    def point_at(path, content):
        file = File(content)
        file.digest = f"65540000-{len(content):x}"
        site.add("/data", redirect(site.add(path, file)))

    point_at("/1/model", b"first")
    tree = mount("--refresh=0", f"{site.origin}/data")
    assert (tree / "data").read_bytes() == b"first"
    point_at("/2/model", b"later")
    assert (tree / "data").read_bytes() == b"later"


def test_secrets_leave_the_process_list(mount, site):
    address = with_password(site.add("/data", File(b"text"))) + SIGNATURE
    tree = mount(address, f"-osource=again={address}")
    assert (tree / "data").read_text() == (tree / "again/data").read_text() == "text"
    assert_no_secret(Path(f"/proc/{tree.pid}/cmdline").read_text())


def test_secrets_are_not_echoed_from_a_mistyped_address(site, refused, source):
    address = with_password(site.add("/data", File(b"text"))) + SIGNATURE
    for start in "http:/", "http//", "htp://", "":
        assert_no_secret(refused(address.replace("http://", start)))
    for arguments in [source, address], ["ls", address], [f"--config={address}"]:
        done = run_ckptfs(*arguments)
        assert done.returncode > 0
        assert_no_secret(done.stderr)
