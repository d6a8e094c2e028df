"""The manual runs as typed on the files of a clone, and prints the output that it shows."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stabexp.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = {"README.md", "bounds.md"}


def blocks(page):
    text = page.read_text(encoding="utf-8")
    found = re.findall(r"(<!-- not run -->\n)?^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [(language, code) for is_skipped, language, code in found if not is_skipped]


def run_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "stabexp":
            assert main(words) == 0
        elif program == "make":
            assert re.search(rf"\b{words[0]}\b", (ROOT / "Makefile").read_text(encoding="utf-8"))
        else:
            assert [program, *words] == ["source", ".venv/bin/activate"]


def is_printed(shown, printed):
    """Lines may be wrapped, and a line of three dots stands for any text."""
    parts = [re.escape(" ".join(part.split())) for part in re.split(r"(?m)^\.\.\.$", shown)]
    return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def test_an_output_that_differs_is_caught():
    assert is_printed("a 0.3\n...\nend\n", "a  0.3 more\nend")
    assert not is_printed("a 0.4\n...\nend\n", "a  0.3 more\nend")
    assert not is_printed("end\n", "a caution first\nend")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in PAGES
        if {"sh", "text"} & {language for language, _ in blocks(page)}
    ],
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    names = {}
    printed = ""
    for language, code in blocks(page):
        if language == "text":
            assert is_printed(code, printed), f"{page.name} shows\n{code}\nand not\n{printed}"
        elif language == "sh":
            run_commands(code)
        else:
            exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings_and_images(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\(([\w./]*)#([^)]+)\)", text)
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links
        if anchor not in anchors(page.parent / file if file else page)
    ]
    images = re.findall(r'<img src="([^"]+)"', text)
    assert broken + [image for image in images if not (page.parent / image).exists()] == []


@pytest.mark.parametrize("name", ["houses", "loans"])
def test_an_example_table_is_the_one_that_its_script_makes(name):
    made = runpy.run_path(ROOT / "examples/make_tables.py")[name](np.random.default_rng(0))
    stored = pd.read_csv(ROOT / f"examples/{name}.csv")
    pd.testing.assert_frame_equal(stored, made, check_dtype=False)
