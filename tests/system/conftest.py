"""Fixtures for tests on real mounts; docs/testing.md describes them."""

import contextlib
import itertools
import os
import shutil
import signal

import pytest

from support.hdfs import hdfs_proxies, hdfs_server
from support.mount import mounted
from support.proxy import http_proxy
from support.s3 import CREDENTIALS, s3_server
from support.stores import hdfs_store, s3_store
from support.uploads import Node

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# The tests run side by side, one process to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and what the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def fail_if_skipped(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skipped test is a failure in CI: {report.longrepr}"
        report.__dict__.pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture
def source(tmp_path):
    """An empty local folder."""
    path = tmp_path / "source"
    path.mkdir()
    return path


@pytest.fixture
def run(source):
    """The empty folder `run` in `source`."""
    path = source / "run"
    path.mkdir()
    return path


@pytest.fixture
def mount(tmp_path):
    """mount(*options_and_sources, env=None, cache=None) gives a Mount that ends with the test.

    The test fails if a daemon crashes. One that the test kills with SIGKILL does not count.
    """
    mounts, numbers = [], itertools.count()
    with contextlib.ExitStack() as stack:

        def start(*arguments, env=None, cache=None):
            work = tmp_path / f"mount{next(numbers)}"
            mounts.append(stack.enter_context(mounted(work, arguments, env, cache)))
            return mounts[-1]

        yield start
        killed = [each for each in mounts if each.process.poll() == -signal.SIGKILL]
        for each in mounts:
            each.abort()
    for each in mounts:
        print(f"The log of {each.path}:\n{each.log()}")
    for each in mounts:
        # One that uploads exits with 1 if the test has left something pending.
        uploads = any(str(word).startswith("--upload") for word in each.process.args)
        assert each in killed or each.stop() in (0, int(uploads)), "the daemon did not end cleanly"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    data = tmp_path_factory.mktemp("minio")
    with s3_server(data) as server:
        yield server
    shutil.rmtree(data)


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture(scope="session")
def session_proxy(s3):
    with http_proxy(s3.endpoint) as proxy:
        yield proxy


@pytest.fixture
def proxy(session_proxy):
    """The proxy in front of MinIO, with no delay, fault or counts."""
    session_proxy.shape()
    session_proxy.inject(None)
    session_proxy.reset()
    return session_proxy


@pytest.fixture
def mount_s3(proxy, mount):
    """As `mount`, with the keys to MinIO and the proxy as its endpoint."""

    def start(*arguments, env=None, cache=None):
        endpoint = f"--s3-endpoint={proxy.endpoint()}"
        return mount(endpoint, *arguments, env={**CREDENTIALS, **(env or {})}, cache=cache)

    return start


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    data = tmp_path_factory.mktemp("hdfs")
    with hdfs_server(data) as server:
        yield server
    shutil.rmtree(data)


@pytest.fixture
def hdfs_folder(hdfs):
    return hdfs.folder()


@pytest.fixture(scope="session")
def session_hdfs_proxy(hdfs):
    with hdfs_proxies(hdfs) as proxy:
        yield proxy


@pytest.fixture
def hdfs_proxy(session_hdfs_proxy):
    """The proxies in front of HDFS, with no delay, fault or counts."""
    session_hdfs_proxy.shape()
    session_hdfs_proxy.inject()
    session_hdfs_proxy.reset()
    return session_hdfs_proxy


@pytest.fixture
def mount_hdfs(hdfs, hdfs_proxy, mount):
    """As `mount`, with the proxies in front of every source on HDFS."""
    proxied = hdfs_proxy.url(f"webhdfs://{hdfs.namenode}/")

    def start(*arguments, env=None, cache=None):
        rerouted = [str(each).replace(f"webhdfs://{hdfs.namenode}/", proxied) for each in arguments]
        return mount(*rerouted, env=env, cache=cache)

    return start


@pytest.fixture(params=[s3_store, hdfs_store], ids=["s3", "hdfs"])
def store(request):
    """Runs the test once on S3 and once on HDFS."""
    return request.param(request.getfixturevalue)


@pytest.fixture
def node(store, tmp_path):
    """A machine that uploads to `store`."""
    return Node(store, tmp_path / "node")


@pytest.fixture
def s3_node(request, tmp_path):
    return Node(s3_store(request.getfixturevalue), tmp_path / "node")


@pytest.fixture(params=["local", "s3"])
def mount_anywhere(request):
    """mount_anywhere(folder, *options) runs the test once from the folder and once from S3."""
    if request.param == "local":
        mount = request.getfixturevalue("mount")
        return lambda folder, *options: mount(*options, folder)
    mount_s3, bucket = request.getfixturevalue("mount_s3"), request.getfixturevalue("bucket")
    return lambda folder, *options: mount_s3(*options, bucket.upload(folder, folder.name))
