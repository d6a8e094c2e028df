"""Folders that a spreadsheet, an editor or a crash has touched, and awkward tables of one's own."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stabexp
from stabexp import InputError
from stabexp.cli import main

STORED = Path(__file__).parents[1] / "release" / "format-1"


@pytest.fixture
def folder(request, tmp_path):
    return shutil.copytree(STORED / getattr(request, "param", "study"), tmp_path / "copy")


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize("folder", ["influence"], indirect=True)
def test_a_spreadsheet_changes_no_value(folder):
    edit(folder / "rows.csv", lambda text: text.replace(b"False", b"True", 2))
    before = stabexp.load(folder).rows
    edit(
        folder / "rows.csv",
        lambda t: b"\xef\xbb\xbf" + t.replace(b"True", b"TRUE").replace(b"False", b"FALSE"),
    )
    edit(folder / "study.json", lambda text: b"\xef\xbb\xbf" + text)
    assert before["within_noise"].sum() == 2
    pd.testing.assert_frame_equal(stabexp.load(folder).rows, before)
    edit(folder / "rows.csv", lambda text: text.replace(b"TRUE", b"WAHR"))
    with pytest.raises(InputError, match=r"rows\.csv.*'WAHR'"):
        stabexp.load(folder)


@pytest.mark.parametrize("ending", [b"", b"\r\n"])
@pytest.mark.parametrize("bytes_lost", [6, 20, 60])
def test_a_table_cut_inside_its_last_row_is_named(folder, bytes_lost, ending):
    edit(folder / "pairs.csv", lambda text: text[:-bytes_lost] + ending)
    with pytest.raises(InputError, match=r"pairs\.csv"):
        stabexp.load(folder)


@pytest.mark.parametrize(
    ("table", "column"), [("rates", "learner"), ("checks", "version"), ("summary", "quantity")]
)
def test_a_name_changed_in_one_table_is_named(folder, table, column):
    path = folder / f"{table}.csv"
    pd.read_csv(path).assign(**{column: "other"}).to_csv(path, index=False)
    with pytest.raises(InputError, match=rf"{table}\.csv.*'other'"):
        stabexp.load(folder)


def key_paths(entry, path=()):
    """The path to every key of nested dicts, except the names of a table's columns."""
    if not isinstance(entry, dict):
        return
    for key, value in entry.items():
        yield (*path, key)
        if key != "columns":
            yield from key_paths(value, (*path, key))


@pytest.mark.parametrize("folder", ["study", "influence"], indirect=True)
@pytest.mark.slow
def test_without_any_one_key_the_page_is_drawn_or_a_file_is_named(folder, capsys):
    whole = json.loads((folder / "study.json").read_text("utf-8")) | {"figures": []}
    whole["files"].append("report.html")
    for *path, key in key_paths(whole):
        manifest = copy.deepcopy(whole)
        entry = manifest
        for step in path:
            entry = entry[step]
        del entry[key]
        if key not in ("figures", "files"):
            (folder / "study.json").write_text(json.dumps(manifest))
            status = main(["report", str(folder)])
            message = capsys.readouterr().err
            assert status == 0 or "study.json" in message or ".csv" in message, (path, key)


AWKWARD_TABLES = {
    "nullable": pd.DataFrame(
        {
            "count": pd.array([1, None, 2**62 + 1], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "size": pd.array([0.5, None, 1], "Float64"),
            "word": pd.array(["a", None, "=b"], "string"),
        }
    ),
    "unnamed": pd.DataFrame({"": [1.5], "Unnamed: 0": ["x"]}),
    "named index": pd.DataFrame({"a": [1, 2]}, pd.Index(["x", "y"], name="who")),
    "filtered": pd.DataFrame({"a": [1, 2]}, [3, 7]),
    "two levels": pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [0.5, 1]}).set_index(["a", "b"]),
    "numbered": pd.DataFrame(np.eye(2, dtype=np.float32), columns=[3, 5]),
    "dates": pd.DataFrame({"day": pd.to_datetime(["2024-01-31", None], utc=True)}),
    "ordered": pd.DataFrame({"size": pd.Categorical([3, 1, None], [3, 2, 1], ordered=True)}),
    "blank": pd.DataFrame({"a": ["", "x", ""]}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", AWKWARD_TABLES)
def test_a_table_of_ones_own_comes_back_as_it_was(name, tmp_path):
    stabexp.save(
        stabexp.load(STORED / "study"), tmp_path, figures=[], tables={"own": AWKWARD_TABLES[name]}
    )
    pd.testing.assert_frame_equal(
        stabexp.load(tmp_path).extras["own"], AWKWARD_TABLES[name], check_exact=True
    )


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
        pd.DataFrame([[1, 2]], columns=pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])),
        pd.DataFrame({"a": ["", None]}),
        pd.DataFrame(),
    ],
)
def test_a_table_that_would_change_is_refused_before_anything_is_written(table, tmp_path):
    with pytest.raises(InputError, match="'own' cannot be stored"):
        stabexp.save(stabexp.load(STORED / "study"), tmp_path / "out", tables={"own": table})
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_combine_keeps_extras_and_takes_old_folders_with_new_studies(tmp_path):
    new = stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3)
    for label, study in {"old": stabexp.load(STORED / "study"), "new": new}.items():
        tables = {"both": pd.DataFrame({"x": [len(label)]}), label: pd.DataFrame({"y": [1]})}
        stabexp.save(study, tmp_path / label, figures=[], tables=tables)
    joined = stabexp.combine({label: stabexp.load(tmp_path / label) for label in ("old", "new")})
    assert set(joined.extras) == {"both", "old", "new"}
    assert joined.extras["both"].to_dict("list") == {"study": ["old", "new"], "x": [3, 3]}
    stabexp.save(joined, tmp_path / "joined", figures=["distance"])
    pd.testing.assert_frame_equal(stabexp.load(tmp_path / "joined").checks, joined.checks)


def test_a_file_that_is_open_elsewhere_is_named(folder, monkeypatch):
    real_replace = Path.replace

    def replace_unless_open(source, target):
        if Path(target).name == "pairs.csv":
            raise PermissionError(13, "Permission denied", str(source), None, str(target))
        return real_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with pytest.raises(stabexp.RunError, match=r"Close pairs\.csv"):
        stabexp.save(stabexp.load(folder), folder, overwrite=True, figures=[])
