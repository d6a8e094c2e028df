"""Every kind of result has a presenter, and goes to a folder and back as its own kind."""

import pandas as pd
import pytest

import stabexp
from stabexp.analysis.results import RESULTS, tables_of
from stabexp.report.presenters import PRESENTERS


def test_each_kind_has_its_own_name_and_one_presenter():
    assert set(PRESENTERS) == set(RESULTS.values())


@pytest.mark.parametrize("name", RESULTS)
def test_a_folder_of_each_kind_needs_its_tables(name, tmp_path):
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3)
    stabexp.save(study, tmp_path, figures=[])
    manifest = tmp_path / "study.json"
    manifest.write_text(
        manifest.read_text("utf-8").replace('"kind": "study"', f'"kind": "{name}"'), "utf-8"
    )
    if RESULTS[name] is stabexp.Study:
        for table, frame in tables_of(stabexp.load(tmp_path)).items():
            pd.testing.assert_frame_equal(frame, getattr(study, table))
    else:
        with pytest.raises(stabexp.InputError, match=r"study\.json"):
            stabexp.load(tmp_path)


def test_an_unknown_kind_is_refused(tmp_path):
    stabexp.measure(
        stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3, out=tmp_path, figures=[]
    )
    manifest = tmp_path / "study.json"
    manifest.write_text(
        manifest.read_text("utf-8").replace('"kind": "study"', '"kind": "stduy"'), "utf-8"
    )
    with pytest.raises(stabexp.InputError, match="Did you mean 'study'"):
        stabexp.load(tmp_path)
