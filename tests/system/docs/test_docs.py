"""The pages, ckptfs(1) and the completion agree with the program and with each other."""

import functools
import re
import subprocess

import pytest

from support import ROOT
from support.mount import program, run_ckptfs
from support.pages import HEADING, anchor, prose
from support.runs import names, write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    return {anchor(heading) for heading in HEADING.findall(prose(page))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for link in links(page):
        path, _, section = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not section or section in anchors(target), link


def test_the_readme_leads_to_the_index_and_that_to_every_page():
    index = ROOT / "docs/README.md"
    assert "docs/README.md" in links(PAGES[0])
    assert set(PAGES[1:]) - {index} <= {index.parent / link for link in links(index)}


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
