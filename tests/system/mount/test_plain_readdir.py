"""Linux always asks with readdirplus, so the test plays a kernel that lacks it."""

import socket
import struct
import subprocess

from support.mount import environment, program
from support.runs import save_files, write

LOOKUP, INIT, OPENDIR, READDIR = 1, 26, 27, 28
FOLDER, FILE, LINK = 4, 8, 10
TOP = 1


def ask(kernel, opcode, body):
    kernel.send(struct.pack("<IIQQ16x", 40 + len(body), opcode, 2, TOP) + body)
    reply = kernel.recv(1 << 20)
    assert struct.unpack_from("<4xi", reply) == (0,)
    return reply[16:]


def entries(kernel):
    [handle] = struct.unpack_from("<Q", ask(kernel, OPENDIR, bytes(8)))
    offset = 0
    while page := ask(kernel, READDIR, struct.pack("<QQI20x", handle, offset, 4096)):
        while page:
            inode, offset, length, kind = struct.unpack_from("<QQII", page)
            yield page[24 : 24 + length].decode(), (kind, inode)
            page = page[24 + length + -length % 8 :]


def test_plain_readdir(run, tmp_path):
    save_files(run, [1])
    notes = {write(run / f"notes-{'x' * count}").name for count in range(200)}
    kernel, daemon = socket.socketpair(type=socket.SOCK_SEQPACKET)
    kernel.settimeout(60)
    command = [program(), "-f", f"--cache-dir={tmp_path}/cache", run, f"/dev/fd/{daemon.fileno()}"]
    with (
        kernel,
        daemon,
        subprocess.Popen(command, env=environment(), pass_fds=[daemon.fileno()]) as process,
    ):
        try:
            ask(kernel, INIT, struct.pack("<IIII", 7, 31, 0, 0))
            listed = list(entries(kernel))
            [inode] = struct.unpack_from("<40xQ", ask(kernel, LOOKUP, b"notes-\0"))
        finally:
            process.kill()
    found = dict(listed)
    assert len(found) == len(listed)
    assert {name for name, (kind, _) in found.items() if kind == FILE} == {
        *notes,
        "checkpoint-1.pth",
    }
    assert (found["latest"][0], found["avg"][0]) == (LINK, FOLDER)
    assert found["notes-"] == (FILE, inode)
