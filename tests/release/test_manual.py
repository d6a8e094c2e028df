"""The examples of the README and the manual run, and their links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stabexp
from stabexp.cli import build_parser, main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stabexp ")]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(module))


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_run(page):
    rng = np.random.default_rng(0)
    size, area = rng.uniform(20, 200, 30), rng.choice(["north", "south"], 30)
    price = 3 * size + rng.normal(0, 30, 30)
    houses = {"address": [f"{k} High St" for k in range(30)], "size": size, "area": area}
    pd.DataFrame(houses | {"price": price}).round(1).to_csv("houses.csv", index=False)
    for words in commands(page):
        # Smaller than in the manual, so that the tests stay quick.
        quick = {
            "measure": "--sizes 30 --trials 3 --pilot 3 --jobs 1 --figures",
            "influence": "--rows 2 --draws 1 --resamples 2 --jobs 1 --figures",
        }
        assert main([*words, *quick.get(words[0], "").split()]) == 0


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for c in commands for action in c._actions for flag in action.option_strings}
    assert [name for name in [*stabexp.__all__, *flags - {"-h"}] if name not in reference] == []
