"""Result folders: what goes in comes back, and nothing of the user's is lost."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stabexp
from stabexp.analysis.results import tables_of

HOSTILE = ["=1+1", "+cmd", "-2", "@SUM(A1)", "\t=x", " =x", "'quoted", "NA", 'a,"b"\r\nc', "1e3"]
RUN = {"sizes": [20], "trials": 3, "pilot": 3}


@pytest.fixture(scope="module")
def study():
    claims = [stabexp.Claim(name, "distance", lambda c: 1.0) for name in HOSTILE]
    return stabexp.measure(
        dict.fromkeys(HOSTILE[:2], stabexp.RERMRegressor()), claims=claims, **RUN
    )


@pytest.fixture(scope="module")
def ranking():
    X, y = stabexp.SyntheticRegression(2).sample(len(HOSTILE), np.random.default_rng(0))
    frame = pd.DataFrame(X, index=HOSTILE, columns=HOSTILE[:2])
    return stabexp.influence(stabexp.RERMRegressor(), frame, pd.Series(y, name="@y"), resamples=3)


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["study", "ranking"])
def test_tables_come_back_unchanged_and_hold_no_formula(request, tmp_path, kind):
    result = request.getfixturevalue(kind)
    users_table = pd.DataFrame({"=head": HOSTILE, "x": 0.1})
    stabexp.save(result, tmp_path, figures=[], tables={"mine": users_table})
    loaded = stabexp.load(tmp_path)
    assert type(loaded) is type(result)
    assert loaded.notes == result.notes
    for name, table in (tables_of(result) | {"mine": users_table}).items():
        if table.empty and name in result._optional_tables():  # stored only when it has rows
            continue
        pd.testing.assert_frame_equal(
            (tables_of(loaded) | loaded.extras)[name], table, check_exact=True
        )
        with (tmp_path / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            header, *lines = csv.reader(file)
        text_columns = [j for j, dtype in enumerate(table.dtypes) if dtype.kind not in "ifb"]
        cells = header + [line[j] for line in lines for j in text_columns]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("name", ["notes.txt", "study.json", "figures/mine.png"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_with_other_files_is_refused_untouched(tmp_path, name, overwrite):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(stabexp.InputError, match="holds other files"):
        stabexp.measure(stabexp.RERMRegressor(), out=tmp_path, overwrite=overwrite)
    assert snapshot(tmp_path) == {Path(name): b"{}"}


def test_a_result_is_replaced_only_with_overwrite_and_the_users_files_stay(
    study, ranking, tmp_path
):
    stabexp.save(study, tmp_path, figures=[])
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(stabexp.InputError, match="overwrite"):
        stabexp.save(ranking, tmp_path, figures=[])
    assert snapshot(tmp_path) == before
    stabexp.save(ranking, tmp_path, figures=[], overwrite=True)
    assert isinstance(stabexp.load(tmp_path), stabexp.Influence)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "pairs.csv").exists()


@pytest.mark.slow
def test_a_result_is_whole_wherever_its_replacement_is_cut_short(study, ranking, tmp_path):
    real_replace = Path.replace
    outcomes = []
    for allowed in range(7):
        folder = tmp_path / str(allowed)
        calls = []
        stabexp.save(study, folder, figures=[])

        def replace(path, target, calls=calls, allowed=allowed):
            calls.append(path)
            if len(calls) > allowed:
                raise KeyboardInterrupt
            return real_replace(path, target)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            try:
                stabexp.save(ranking, folder, figures=[], overwrite=True)
            except KeyboardInterrupt:
                outcomes.append(type(stabexp.load(folder)))
        stabexp.save(study, folder, figures=[], overwrite=True)
        assert len(stabexp.load(folder).pairs) == len(study.pairs)
        assert not (folder / "rows.csv").exists()
    assert set(outcomes) == {stabexp.Study, stabexp.Influence}


@pytest.mark.thorough
def test_a_listed_path_outside_the_folder_is_never_deleted(study, tmp_path):
    (tmp_path / "precious").write_text("x")
    stabexp.save(study, tmp_path / "out", figures=[])
    manifest = json.loads((tmp_path / "out/study.json").read_text())
    (tmp_path / "out/study.json").write_text(
        json.dumps(manifest | {"files": [*manifest["files"], "../precious"]})
    )
    stabexp.save(study, tmp_path / "out", figures=[], overwrite=True)
    assert (tmp_path / "precious").exists()


def test_a_newer_format_a_cut_table_and_a_stranger_folder_get_clear_messages(study, tmp_path):
    with pytest.raises(stabexp.InputError, match=r"no readable study\.json"):
        stabexp.load(tmp_path)
    stabexp.save(study, tmp_path, figures=[])
    lines = (tmp_path / "pairs.csv").read_bytes().splitlines(keepends=True)
    (tmp_path / "pairs.csv").write_bytes(b"".join(lines[:-1]))
    with pytest.raises(stabexp.InputError, match=r"pairs\.csv is missing or damaged"):
        stabexp.load(tmp_path)
    manifest = json.loads((tmp_path / "study.json").read_text())
    (tmp_path / "study.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(stabexp.InputError, match=r"format 2.*Upgrade"):
        stabexp.load(tmp_path)


def test_combine_keeps_every_row_under_its_label(study):
    single = stabexp.measure(stabexp.RERMClassifier(), **RUN)
    both = stabexp.combine({"a": study, "b": single})
    assert set(both.pairs["learner"]) == {"a, =1+1", "a, +cmd", "b"}
    assert both.checks["verdict"].tolist() == [*study.checks["verdict"], *single.checks["verdict"]]


def test_a_notebook_shows_users_text_as_text():
    page = stabexp.measure({"<script>": stabexp.RERMRegressor()}, **RUN)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
