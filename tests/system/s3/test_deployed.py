"""S3 as it is deployed: TLS, regions, styles of address, proxies, roles and public buckets."""

import json
import os
import shutil
import time

import pytest

from support.aws import (
    DOMAIN,
    REGION,
    ROOT_KEYS,
    Home,
    deployment,
    section,
    serving,
    sleep_until,
    tunnel,
)
from support.mount import run_ckptfs, unmount
from support.runs import MB, names
from support.s3 import CREDENTIALS

PLAIN_KEYS = {name.lower(): value for name, value in CREDENTIALS.items()}
ROLE = "arn:aws:iam::123456789012:role/reader"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with deployment(folder) as server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture
def stored(site):
    bucket = site.bucket()
    bucket.put("runs/a b+é=%41", b"text")
    return bucket


@pytest.fixture
def home(tmp_path, site):
    """Its default profile reaches the site, but does not know the region."""
    home = Home(tmp_path, site.endpoint)
    place = {"endpoint_url": site.endpoint, "ca_bundle": site.ca_bundle}
    home.write(".aws/config", section("default", **place))
    home.write(".aws/credentials", section("default", **ROOT_KEYS))
    return home


@pytest.fixture
def refused(tmp_path):
    """refused(*arguments, env=) gives the one line with which a mount fails."""

    def start(*arguments, env):
        path = tmp_path / "refused"
        path.mkdir(exist_ok=True)
        result = run_ckptfs(f"--cache-dir={tmp_path / 'cache'}", *arguments, path, env=env)
        unmount(path)
        assert result.returncode > 0
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr

    return start


def assert_reads(tree):
    assert names(tree / "runs") == {"a b+é=%41"}
    assert (tree / "runs/a b+é=%41").read_text() == "text"


def test_region_is_discovered_over_tls(mount, home, stored):
    assert_reads(mount(stored.url(), env=home.env(AWS_REGION="us-west-2")))


def test_unknown_authority_is_refused(refused, home, site, stored):
    home.write(".aws/config", section("default", endpoint_url=site.endpoint))
    assert "AWS_CA_BUNDLE" in refused(stored.url(), env=home.env())


def test_one_source_s_authority_is_not_trusted_for_another(refused, home, site, stored):
    home.write(".aws/config", section("default", endpoint_url=site.endpoint))
    trusting = f"s3://ca-bundle={site.ca_bundle}@{stored.name}"
    line = refused(trusting, stored.url("runs"), env=home.env())
    assert stored.url("runs") in line and "AWS_CA_BUNDLE" in line


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_styles_of_address_through_a_proxy(mount, home, site, stored, style):
    hosts = set()

    def answer(request):
        hosts.add(request.path)
        return tunnel(request, site.port)

    with serving(answer) as proxy:
        env = home.env(HTTPS_PROXY=proxy, AWS_ENDPOINT_URL_S3=f"https://{DOMAIN}:{site.port}")
        assert_reads(mount(f"--s3-addressing={style}", stored.url(), env=env))
    assert hosts == {f"{stored.name + '.' if style == 'virtual' else ''}{DOMAIN}:{site.port}"}


def test_proxy_that_refuses_is_named_and_no_proxy_avoids_it(mount, refused, home, stored):
    with serving(lambda _: (407, {}, b"")) as proxy:
        assert "proxy answered HTTP 407" in refused(stored.url(), env=home.env(https_proxy=proxy))
        assert_reads(mount(stored.url(), env=home.env(https_proxy=proxy, NO_PROXY="127.0.0.1")))


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_plain_proxy(mount, home, s3, bucket, proxy, variable):
    bucket.put("a", b"text")
    env = home.env(AWS_ENDPOINT_URL=s3.endpoint, **CREDENTIALS, **{variable: proxy.endpoint()})
    assert (mount(bucket.url(), env=env) / "a").read_text() == "text"
    assert proxy.traffic().exchanges[0].request.target.startswith(s3.endpoint)


def test_public_bucket_needs_no_keys(mount, refused, home, stored):
    home.write(".aws/credentials", "")
    assert "--no-sign-request" in refused(stored.url(), env=home.env())
    assert "not public" in refused("--no-sign-request", stored.url(), env=home.env())
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": ["*"]},
        "Action": ["s3:ListBucket", "s3:GetObject"],
        "Resource": [f"arn:aws:s3:::{stored.name}", f"arn:aws:s3:::{stored.name}/*"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    stored.client.put_bucket_policy(Bucket=stored.name, Policy=policy)
    assert_reads(mount("--no-sign-request", stored.url(), env=home.env()))
    wrong = home.env(AWS_ACCESS_KEY_ID="wrong", AWS_SECRET_ACCESS_KEY="wrong")
    assert_reads(mount(f"s3://no-sign-request@{stored.name}", env=wrong))


def test_two_sources_with_their_own_endpoints_and_keys(mount, home, site, stored, s3):
    s3.bucket(stored.name).put("runs/a b+é=%41", b"else")
    place = {"endpoint_url": site.endpoint, "ca_bundle": site.ca_bundle}
    home.write(".aws/config", section("profile me@site", **place))
    keys = section("me@site", **ROOT_KEYS) + section("lab", **PLAIN_KEYS)
    home.write(".aws/credentials", keys)
    tree = mount(
        f"s3://profile=me%40site@{stored.name}",
        f"-osource=lab=s3://profile=lab+endpoint={s3.endpoint}@{stored.name}/runs",
        env=home.env(AWS_ENDPOINT_URL=s3.endpoint, **CREDENTIALS),
    )
    assert_reads(tree)
    assert (tree / "lab/a b+é=%41").read_text() == "else"


def test_role_is_assumed_with_the_source_profile_s_keys(mount, refused, home, site, stored):
    place = {"endpoint_url": site.endpoint, "ca_bundle": site.ca_bundle, "region": REGION}
    role = section("profile job", role_arn=ROLE, source_profile="default", **place)
    home.write(".aws/config", "\ufeff" + role.replace("\n", " \r\n "))
    assert_reads(mount(stored.url(), env=home.env(AWS_PROFILE="job")))
    wrong = {**ROOT_KEYS, "aws_secret_access_key": "hunter2"}
    home.write(".aws/credentials", section("default", **wrong))
    line = refused("--s3-profile=job", stored.url(), env=home.env())
    assert f"refused the role {ROLE}" in line and "hunter2" not in line


def test_sso_profile_is_told_the_remedy(refused, home, site, stored):
    home.write(".aws/config", section("profile work", sso_session="x", endpoint_url=site.endpoint))
    remedy = "credential_process = aws configure export-credentials --profile work"
    assert remedy in refused("--s3-profile=work", stored.url(), env=home.env())


def test_read_outlasts_a_web_identity_s_keys_in_a_detached_daemon(home, site, stored, tmp_path):
    data = os.urandom(48 * MB)
    stored.put("data", data)
    home.write(".aws/credentials", "")
    expires = int(time.time()) + 5
    home.write("token", site.identity.token(expires) + "\n")
    env = home.env(
        AWS_WEB_IDENTITY_TOKEN_FILE="token",
        AWS_ROLE_ARN=site.identity.ROLE,
        AWS_CA_BUNDLE=os.path.relpath(site.ca_bundle, tmp_path),
    )
    (path := tmp_path / "mnt").mkdir()
    try:
        result = run_ckptfs("--cache-dir=cache", stored.url(), path, env=env, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        with (path / "data").open("rb") as file:
            assert os.pread(file.fileno(), 4, 0) == data[:4]
            home.write("token", site.identity.token(expires + 3600))
            stored.put("later", b"text")
            sleep_until(expires + 1.1)
            assert file.read() == data
        assert (path / "later").read_text() == "text"
    finally:
        unmount(path)
