"""A cluster as it is deployed: two namenodes, Kerberos, delegation tokens and TLS, all real."""

import errno
import json
import os
import random
import shutil
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from support.hdfs import hadoop_script, hdfs_server
from support.kerberos import REALM, kdc
from support.mount import environment, run_ckptfs
from support.runs import MB, assert_logged, names, raises_errno, write
from support.tls import certificate

DATA = random.Random(1).randbytes(6 * MB)
PAGED = ["a b", "a%20b", "a+b", "e=1&f=2", "z#", "é", "日本"]
PRINCIPALS = ["hdfs/localhost", "HTTP/localhost", "HTTP/127.0.0.1", "ada", "bob"]
PASSWORD = "loopback"


def write_settings(path, settings):
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        ElementTree.SubElement(root, "property", name=name, value=str(value))
    ElementTree.ElementTree(root).write(path)


def secure_settings(work, realm):
    secret = work / "secret"
    secret.write_text(PASSWORD)
    settings = {
        "hadoop.security.authentication": "kerberos",
        "hadoop.http.authentication.type": "kerberos",
        "hadoop.http.authentication.kerberos.principal": "*",
        "hadoop.http.authentication.kerberos.keytab": realm.keytab,
        "hadoop.http.authentication.signature.secret.file": secret,
        "dfs.web.authentication.kerberos.principal": "*",
        "dfs.web.authentication.kerberos.keytab": realm.keytab,
        "dfs.block.access.token.enable": "true",
        "dfs.data.transfer.protection": "authentication",
        "ignore.secure.ports.for.testing": "true",
        "dfs.http.policy": "HTTP_AND_HTTPS",
        "dfs.ls.limit": 2,
        "hadoop.proxyuser.hdfs.hosts": "*",
        "hadoop.proxyuser.hdfs.users": "*",
    }
    for node in "namenode", "datanode":
        settings[f"dfs.{node}.kerberos.principal"] = f"hdfs/localhost@{REALM}"
        settings[f"dfs.{node}.keytab.file"] = realm.keytab
    return [f"{name}={value}" for name, value in settings.items()]


def java_environment(realm):
    option = f"-Djava.security.krb5.conf={realm.config}"
    return {**os.environ, **realm.no_ticket(), "JDK_JAVA_OPTIONS": option}


class Cluster:
    """curl, with the superuser's ticket, is the independent client."""

    def __init__(self, server, realm, authority):
        self.server, self.realm, self.authority = server, realm, authority
        self.superuser = realm.log_in("hdfs/localhost")
        self.settings = {
            each.findtext("name"): each.findtext("value")
            for each in ElementTree.parse(server.conf / "hdfs-site.xml").iter("property")
        }
        self.active = 0

    def namenode(self, index, kind="http"):
        return self.settings[f"dfs.namenode.{kind}-address.loopback.nn{index}"]

    def call(self, method, target, body=b"", ticket=None, gateway=None):
        url = f"http://{gateway or self.namenode(self.active)}/webhdfs/v1{target}"
        command = ["curl", "-sSL", "--fail-with-body", "--negotiate", "-u:", "-X", method, url]
        command += (
            ["--data-binary", "@-", "-HContent-Type: application/octet-stream"] if body else []
        )
        env = environment(ticket or self.superuser)
        return subprocess.run(command, input=body, env=env, capture_output=True, check=True).stdout

    def token(self, gateway=None):
        ticket = self.realm.log_in("ada")
        reply = self.call("GET", "/?op=GETDELEGATIONTOKEN", ticket=ticket, gateway=gateway)
        return json.loads(reply)["Token"]["urlString"]

    def cancel(self, token, gateway=None):
        target = f"/?op=CANCELDELEGATIONTOKEN&token={token}"
        self.call("PUT", target, ticket=self.realm.log_in("ada"), gateway=gateway)

    def fail_over(self, fate):
        self.server.command(f"{fate} {self.active}")
        self.active = 1 - self.active
        self.server.command(f"active {self.active}")

    def env(self, user=None, **more):
        ticket = self.realm.log_in(user) if user else self.realm.no_ticket()
        return {"HADOOP_CONF_DIR": str(self.server.conf), **ticket, **more}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    work = tmp_path_factory.mktemp("secure")
    key, authority = certificate(work)
    export = ["openssl", "pkcs12", "-export", "-in", authority, "-inkey", key]
    subprocess.run([*export, "-passout", f"pass:{PASSWORD}", "-out", work / "keys.p12"], check=True)
    write_settings(
        work / "ssl-server.xml",
        {
            "ssl.server.keystore.location": work / "keys.p12",
            "ssl.server.keystore.password": PASSWORD,
        },
    )
    with kdc(work / "kdc", PRINCIPALS) as realm:
        settings = secure_settings(work, realm)
        with hdfs_server(work, "--ha", *settings, env=java_environment(realm)) as server:
            cluster = Cluster(server, realm, authority)
            cluster.call("PUT", "/runs/data?op=CREATE&permission=600", DATA)
            cluster.call("PUT", "/runs/data?op=SETOWNER&owner=ada")
            yield cluster
    shutil.rmtree(work)


def read_across(tree, event):
    with (tree / "data").open("rb") as file:
        assert os.pread(file.fileno(), 4, 0) == DATA[:4]
        event()
        assert file.read() == DATA


def test_kerberos_ticket_says_who_reads(cluster, mount):
    env = cluster.env("ada", HADOOP_USER_NAME="bob")
    assert (mount("hdfs://loopback/runs", env=env) / "data").read_bytes() == DATA
    tree = mount("hdfs://loopback/runs", env=cluster.env("bob"))
    with raises_errno(errno.EACCES):
        (tree / "data").read_bytes()
    assert_logged(tree, "Permission denied: user=bob")
    assert "delegation=" not in tree.log()


def assert_uploads(cluster, mount, url, local):
    """With a ticket. The file is then read with curl."""
    cluster.call("PUT", "/uploads?op=MKDIRS&permission=777")
    write(local / f"{local.name}/checkpoint-1.pt", DATA)
    tree = mount("--writable", f"--upload={url}", local, url, env=cluster.env("ada"))
    assert run_ckptfs("sync", tree.path).stderr == ""
    assert cluster.call("GET", f"/uploads/{local.name}/checkpoint-1.pt?op=OPEN") == DATA
    assert "delegation=" not in tree.log()


def test_upload_with_kerberos(cluster, mount, tmp_path):
    assert_uploads(cluster, mount, "hdfs://loopback/uploads", tmp_path / "direct")
    local, url = tmp_path / "denied", "hdfs://loopback/runs"
    write(local / "checkpoint-1.pt", DATA)
    tree = mount("--writable", f"--upload={url}", local, url, env=cluster.env("bob"))
    done = run_ckptfs("sync", tree.path)
    assert done.returncode == 1
    assert "Permission denied: user=bob" in done.stderr


def test_an_observer_that_lags_is_not_taken_for_the_active_namenode(cluster, mount):
    other = 1 - cluster.active
    cluster.server.command(f"observer {other}")
    try:
        cluster.call("PUT", "/observed/new?op=MKDIRS")
        url = f"webhdfs://{cluster.namenode(other)},{cluster.namenode(cluster.active)}/observed"
        assert names(mount(url, env=cluster.env("ada")).path) == {"new"}
    finally:
        cluster.server.command(f"standby {other}")


def test_without_a_ticket_the_mount_is_refused(cluster, source, tmp_path):
    result = run_ckptfs(f"--cache-dir={tmp_path}/cache", "hdfs:///runs", source, env=cluster.env())
    assert result.returncode != 0
    assert "kinit" in result.stderr


def test_listing_of_several_pages(cluster, mount):
    for name in PAGED:
        cluster.call("PUT", "/paged/" + "".join(f"%{b:02X}" for b in name.encode()) + "?op=MKDIRS")
    assert names(mount("hdfs:///paged", env=cluster.env("ada")).path) == set(PAGED)


def test_tls_is_verified(cluster, mount, source, tmp_path):
    env = cluster.env("ada", SSL_CERT_FILE=str(cluster.authority))
    assert (mount("swebhdfs://loopback/runs", env=env) / "data").read_bytes() == DATA
    address = f"swebhdfs://{cluster.namenode(0, 'https')}/runs"
    result = run_ckptfs(f"--cache-dir={tmp_path}/cache", address, source, env=cluster.env("ada"))
    assert result.returncode != 0
    assert "certificate" in result.stderr


@pytest.mark.parametrize("form", ["writable", "protobuf"])
def test_token_file_that_hadoop_wrote(cluster, mount, tmp_path, form):
    path = tmp_path / "tokens"
    cluster.server.command(f"save {form} {cluster.token()} {path}")
    tree = mount("hdfs:///runs", env=cluster.env(HADOOP_TOKEN_FILE_LOCATION=str(path)))
    assert (tree / "data").read_bytes() == DATA


def test_token_that_ends_during_a_read_is_replaced_from_its_file(cluster, mount, tmp_path):
    path, first = tmp_path / "token", cluster.token()
    path.write_text(first + "\r\n")
    tree = mount("hdfs:///runs", env=cluster.env(HADOOP_TOKEN_FILE_LOCATION=str(path)))

    def replace():
        path.write_text(cluster.token())
        cluster.cancel(first)

    read_across(tree, replace)


def test_token_that_ends_during_a_read_is_replaced_with_kerberos(cluster, mount, tmp_path):
    path, token = tmp_path / "token", cluster.token()
    path.write_text(token)
    tree = mount("hdfs:///runs", env=cluster.env("ada", HADOOP_TOKEN_FILE_LOCATION=str(path)))
    read_across(tree, lambda: cluster.cancel(token))


def test_token_that_cannot_be_replaced_is_denied(cluster, mount, tmp_path):
    path, token = tmp_path / "token", cluster.token()
    path.write_text(token)
    tree = mount("hdfs:///runs", env=cluster.env(HADOOP_TOKEN_FILE_LOCATION=str(path)))
    with raises_errno(errno.EACCES):
        read_across(tree, lambda: cluster.cancel(token))
    assert_logged(tree, "has expired", "kinit")
    assert token not in tree.log()


def test_httpfs_with_kerberos_and_tokens_of_its_own(cluster, mount, tmp_path):
    settings = [
        f"{side}.authentication.{name}={value}"
        for side, principal in [("httpfs.hadoop", f"hdfs/localhost@{REALM}"), ("httpfs", "*")]
        for name, value in [
            ("type", "kerberos"),
            ("kerberos.keytab", cluster.realm.keytab),
            ("kerberos.principal", principal),
        ]
    ]
    arguments, env = [tmp_path, cluster.server.conf, *settings], java_environment(cluster.realm)
    with hadoop_script("httpfs-server", *arguments, env=env) as (gateway, _):
        path, token = tmp_path / "token", cluster.token(gateway)
        path.write_text(token)
        env = cluster.env("ada", HADOOP_TOKEN_FILE_LOCATION=str(path))
        tree = mount(f"webhdfs://{gateway}/runs", env=env)
        read_across(tree, lambda: cluster.cancel(token, gateway))
        tree = mount(f"webhdfs://{gateway}/runs", env=cluster.env("bob"))
        with raises_errno(errno.EACCES):
            (tree / "data").read_bytes()
        assert_logged(tree, "user=bob")
        assert_uploads(cluster, mount, f"webhdfs://{gateway}/uploads", tmp_path / "gateway")


def test_namenode_that_hangs_is_passed_over(cluster, mount):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        both = f"127.0.0.1:{silent.getsockname()[1]},{cluster.namenode(cluster.active)}"
        tree = mount(f"webhdfs://{both}/runs", env=cluster.env("ada"))
        assert (tree / "data").read_bytes() == DATA


# A namenode that is stopped stays so, which is why this test is the last.
@pytest.mark.parametrize("fate", ["standby", "stop"])
def test_failover_during_a_read(cluster, mount, fate):
    tree = mount("hdfs://loopback/runs", env=cluster.env("ada"))
    read_across(tree, lambda: cluster.fail_over(fate))
    passive_first = ",".join(cluster.namenode(n) for n in (1 - cluster.active, cluster.active))
    tree = mount(f"webhdfs://{passive_first}/runs", env=cluster.env("ada"))
    assert (tree / "data").read_bytes() == DATA
