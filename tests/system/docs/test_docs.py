"""The pages, ckptfs(1) and the completion agree with the program and with each other."""

import functools
import os
import re
import shutil
import subprocess

import pytest
import yaml

from support import ROOT
from support.mount import environment, is_mounted, program, run_ckptfs, unmount
from support.pages import blocks, prose
from support.runs import names, write
from support.s3 import CREDENTIALS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SAMPLES = ROOT / "tests/samples/runs"


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_the_architecture_has_the_layers_in_order_and_names_real_files():
    layers = re.findall(r"^include src/(\w+)/", (ROOT / "Makefile.am").read_text(), re.MULTILINE)
    page = prose(ROOT / "docs/architecture.md")
    assert re.findall(r"^\| `([a-z]+)` \|", page, re.MULTILINE) == layers
    assert set(layers) == names(ROOT / "src")
    for path in re.findall(r"`(\w+(?:/\w+)+\.[ch])`", page):
        assert (ROOT / "src" / path).exists()


@pytest.mark.parametrize(
    ("path", "include", "complaint"),
    [
        ("high/a.c", '"low/a.h"', None),
        ("low/a.c", "<sys/stat.h>", None),
        ("low/a.c", '"high/a.h"', "low may not include high/a.h"),
        ("low/a.h", "<high/a.h>", "low may not include high/a.h"),
        ("low/a.c", '"../high/a.h"', "FOLDER/FILE.h"),
        ("stray/a.c", '"low/a.h"', "is in no layer"),
    ],
)
def test_the_check_of_layers(tmp_path, path, include, complaint):
    write(tmp_path / "Makefile.am", "include src/low/sources.am\ninclude src/high/sources.am\n")
    write(tmp_path / "src" / path, f"#include {include}\n")
    command = ["awk", "-f", ROOT / "scripts/lib/layers.awk", "Makefile.am", f"src/{path}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == bool(complaint)
    assert complaint in result.stderr if complaint else not result.stderr


@functools.cache
def helps():
    """Each command's --help. The commands are those that the source defines."""
    sources = "".join(path.read_text() for path in ROOT.glob("src/cli/commands/*.c"))
    commands = re.findall(r"^const Command command_(\w+) =", sources, re.MULTILINE)
    assert "mount" in commands
    return {command: run_ckptfs(command, "--help").stdout for command in commands}


def options(command):
    return re.findall(r"^  (--\S+) +(.*)", helps()[command], re.MULTILINE)


def test_version():
    version = re.search(r"AC_INIT\(\[ckptfs\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[1]
    for spelling in ["--version"], ["-V"], ["ls", "--version"]:
        assert run_ckptfs(*spelling).stdout == f"ckptfs {version}\n"


def test_the_pages_have_every_option():
    text = "".join(page.read_text() for page in PAGES)
    for command in helps():
        for option, _ in options(command):
            name = option.removeprefix("--").partition("=")[0]
            assert re.search(rf"(--|`){name}\b(?!-)", text), option


def test_the_manual_page_has_all_of_the_help():
    packaging = ROOT / "packaging"
    awk = ["awk", "-v", f"program={program()}", "-f", packaging / "manual.awk"]
    roff = subprocess.check_output([*awk, packaging / "ckptfs.1.in"])
    groff = ["groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=2000n"]
    result = subprocess.run(groff, input=roff, capture_output=True, check=True)
    assert not result.stderr
    page = " ".join(result.stdout.decode().split())
    for command, text in helps().items():
        example = text.partition("Example:\n")[2].partition("\n\n")[0]
        wanted = [text.removeprefix("Usage: ").partition("\n\n")[0], example]
        for each in [*wanted, *map(" ".join, options(command))]:
            assert each and " ".join(each.split()) in page
    codes = re.findall(r"(\d) [a-z]", helps()["mount"].partition("Exit codes:")[2])
    assert re.findall(r"(\d) [A-Z]", page.partition("EXIT STATUS")[2]) == codes


def complete(*words):
    """What is offered for the last word. As bash does, give "=" as a word of its own."""
    script = """
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        typed=${!#}
        _ckptfs "$1" "${typed#=}"
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, ROOT / "packaging/completion/ckptfs", program(), *words]
    return set(subprocess.check_output(command, text=True).split())


def test_completion_offers_every_command_and_option():
    assert complete("") == set(helps())
    for command in helps():
        wanted = {re.sub("=.*", "=", option) for option, _ in options(command)}
        assert complete(command, "--") - {"--config="} == wanted


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["re"], {"resolve", "refresh"}),
        (["--cache"], {"--cache-buffer=", "--cache-dir=", "--cache-size="}),
        (["./runs", "--conf"], {"--config="}),
        (["--order", "="], {"step", "mtime"}),
        (["--order", "=", "m"], {"mtime"}),
        (["--order", "s"], {"step"}),
        (["--cache-dir", "=", "l"], set()),
        (["ls", "l"], set()),
        (["status", "--cache"], set()),
    ],
)
def test_completion(words, offered):
    assert complete(*words) == offered


@pytest.fixture
def recipe(s3, bucket, tmp_path):
    """Runs a shell command in tmp_path, with ckptfs on PATH and MinIO for S3."""
    write(tmp_path / "bin/srun", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
    shutil.copy(program(), tmp_path / "bin/ckptfs")
    env = {
        **CREDENTIALS,
        "AWS_ENDPOINT_URL": s3.endpoint,
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
        "SLURM_JOB_ID": "7",
    }
    yield lambda *command: subprocess.run(
        command, cwd=tmp_path, env=environment(env), capture_output=True, text=True, timeout=60
    )
    unmount(tmp_path / "ckptfs-7/mnt")


def test_the_slurm_recipe(recipe, bucket, tmp_path):
    """With a stand-in for srun; `scripts/test slurm` has the real one."""
    [job] = blocks("docs/cluster.md", "bash")
    write(tmp_path / "train.sh", '#!/bin/sh\nshift 2; echo trains "$@"; ls $2 >&2\n').chmod(0o755)
    mountpoint = tmp_path / "ckptfs-7/mnt"

    def submit(source):
        write(tmp_path / "job", job.replace("s3://bucket/runs", source))
        result = recipe("bash", "job")
        assert not is_mounted(mountpoint)
        return result.returncode, result.stdout

    assert submit(bucket.url()) == (0, "trains\n")
    assert submit(bucket.upload(SAMPLES)) == (0, f"trains --resume {mountpoint}/exp1/000300\n")
    assert submit("s3://mislaid/runs") == (1, "")


def test_the_init_container_of_the_kubernetes_recipe(recipe, bucket, tmp_path):
    [container] = yaml.safe_load(blocks("docs/cluster.md", "yaml")[0])["spec"]["initContainers"]
    script = container["args"][0].replace("s3://bucket/runs", bucket.upload(SAMPLES))
    for _ in range(2):
        result = recipe(*container["command"], script.replace("/model/", "model/"))
        assert result.returncode == 0, result.stderr
    assert names(tmp_path / "model/avg") == {"model.safetensors", "view.json"}
