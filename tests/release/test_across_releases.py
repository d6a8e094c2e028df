"""What the first release stored works together with what this one makes."""

from pathlib import Path

import pandas as pd
import pytest

import stabexp
from stabexp.cli import main

STORED = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def first():
    return stabexp.load(STORED / "study")


def test_folders_of_two_releases_combine_save_and_draw(first, tmp_path):
    second = stabexp.load(STORED / "study-1.1")
    both = stabexp.combine({"old": first, "new": second})
    stabexp.save(both, tmp_path / "both", figures=["distance", "slack", "trajectory"])
    again = stabexp.load(tmp_path / "both")

    old = again.pairs.query("learner == 'old'")
    assert list(old["distance"]) == list(first.pairs["distance"])
    assert old["twice"].isna().all()
    assert len(again.checks) == len(first.checks) + len(second.checks)
    assert len(again.trajectories) == len(second.trajectories) > 0
    assert len(list(tmp_path.glob("both/figures/*.png"))) == 3


def test_one_index_shows_every_stored_folder(tmp_path):
    names = [folder.name for folder in STORED.iterdir()]
    for name in names:
        stabexp.save(stabexp.load(STORED / name), tmp_path / name, figures=[])
    assert main(["index", str(tmp_path)]) == 0
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert [name for name in names if f'href="{name}/report.html"' not in page] == []


def test_a_seed_draws_what_it_drew_in_the_first_release(first):
    data, settings = stabexp.SyntheticRegression(2), first.info["settings"]
    now = stabexp.measure(stabexp.RERMRegressor(), data, **settings)
    for table, columns in {
        "pairs": ["n", "trial", "row", "distance", "loss_change", "paired_gap"],
        "samples": ["deviation", "risk", "empirical_risk"],
    }.items():
        pd.testing.assert_frame_equal(
            getattr(now, table)[columns], getattr(first, table)[columns], rtol=1e-8
        )
