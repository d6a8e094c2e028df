"""Folders that a release wrote must open in every later one. Never edit or regenerate them."""

import csv
import shutil
from pathlib import Path

import pytest

import stabexp
from stabexp.cli import main

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("format-*/*/study.json"))
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: f"{f.parent.name}-{f.name}")


def test_there_is_a_folder_of_each_kind():
    assert {type(stabexp.load(folder)) for folder in FOLDERS} == {stabexp.Study, stabexp.Influence}


@each_folder
def test_every_stored_cell_is_loaded(folder):
    result = stabexp.load(folder)
    for path in folder.glob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            lines = list(csv.DictReader(file))
        table = getattr(result, path.stem)
        assert len(table) == len(lines)
        for number, line in enumerate(lines):
            for column, cell in line.items():
                value = table[column].iloc[number]
                if table[column].dtype.kind == "f":
                    assert repr(float(value)) == repr(float(cell or "nan"))
                else:
                    assert str(value) == cell.removeprefix("'")


@each_folder
def test_report_draws_it_again_and_keeps_its_tables(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert main(["report", str(copy)]) == 0
    assert list(copy.glob("figures/*.png"))
    assert "data:image/png" in (copy / "report.html").read_text(encoding="utf-8")
    for path in folder.glob("*.csv"):
        assert (copy / path.name).read_bytes() == path.read_bytes()
