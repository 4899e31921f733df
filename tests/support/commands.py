"""Running the subcommands, in a pipe and on a terminal."""

import contextlib
import json
import os
import pty
import subprocess

from support.mount import environment, program, run_ckptfs

USAGE, SOURCE, NO_MOUNT, ABSENT, DENIED = 2, 3, 4, 5, 6
# A quote of each kind, a backslash, a new line, a colour code and a printf directive.
ODD = "a\"b'c\\d\ne\x1b[31m %s%n"
ODD_SHOWN = "a\"b'c\\d\\x0ae\\x1b[31m %s%n"


def text(*arguments, **options):
    result = run_ckptfs(*arguments, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    assert "\x1b" not in result.stdout
    return result.stdout


def report(*arguments, **options):
    answer = json.loads(text(*arguments, "--json", **options))
    assert answer["version"] == 1
    return answer


def assert_fails(result, code, *words):
    assert (result.returncode, result.stdout) == (code, "")
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


def refused(code, word, *arguments, **options):
    assert_fails(run_ckptfs(*arguments, **options), code, word)


@contextlib.contextmanager
def started(*arguments, env=None, **options):
    with subprocess.Popen([program(), *arguments], env=environment(env), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def on_terminal(*arguments, env=None):
    """All that the command writes there."""
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": "", **(env or {})}
    with started(*arguments, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):  # The end of a terminal is an EIO.
            while piece := os.read(ours, 65536):
                seen += piece
        os.close(ours)
        assert process.wait(30) == 0, seen
    return seen.decode()
