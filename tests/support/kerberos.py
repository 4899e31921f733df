"""MIT's key distribution centre on loopback, with everything that it needs in one folder."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from support.mount import wait_until

REALM = "CKPTFS.TEST"

CONFIG = """\
[libdefaults]
  default_realm = {realm}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
[realms]
  {realm} = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
  }}
[logging]
  default = FILE:{folder}/log
"""


@dataclass
class Realm:
    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "krb5.conf"

    @property
    def keytab(self) -> Path:
        return self.folder / "keytab"

    def no_ticket(self) -> dict[str, str]:
        """The variables of a process in this realm that has not logged in."""
        return {"KRB5_CONFIG": str(self.config), "KRB5CCNAME": f"FILE:{self.folder}/none"}

    def log_in(self, principal: str) -> dict[str, str]:
        """The variables of a process that has this principal's ticket."""
        cache = f"FILE:{self.folder}/ticket-{principal.replace('/', '-')}"
        self.run("kinit", "-c", cache, "-k", "-t", self.keytab, principal)
        return {**self.no_ticket(), "KRB5CCNAME": cache}

    def tool_environment(self) -> dict[str, str]:
        path = f"{os.environ['PATH']}:/usr/sbin"
        return {**self.no_ticket(), "KRB5_KDC_PROFILE": str(self.config), "PATH": path}

    def run(self, *command: str | Path) -> None:
        subprocess.run(command, env=self.tool_environment(), stdout=subprocess.DEVNULL, check=True)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def kdc(folder: Path, principals: Sequence[str]) -> Iterator[Realm]:
    """A new realm, whose keytab has the keys of all the principals."""
    folder.mkdir()
    realm = Realm(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    realm.config.write_text(CONFIG.format(realm=REALM, port=port, folder=folder))
    realm.run("kdb5_util", "create", "-s", "-P", "loopback")
    for principal in principals:
        realm.run("kadmin.local", "addprinc", "-randkey", principal)
        realm.run("kadmin.local", "ktadd", "-k", realm.keytab, principal)
    with subprocess.Popen(["krb5kdc", "-n"], env=realm.tool_environment()) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield realm
        finally:
            process.terminate()
