"""What release 1.2 stored works together with the earlier releases and with this one."""

from pathlib import Path

import pytest

import stabexp

STORED = Path(__file__).parent / "format-1"


def test_studies_of_every_release_combine_print_save_and_draw(tmp_path):
    studies = {name: stabexp.load(STORED / name) for name in ("study", "study-1.1", "study-1.2")}
    studies["now"] = stabexp.measure("ridge", sizes=[10], trials=4, pilot=3)
    joined = stabexp.combine(studies)
    stabexp.save(joined, tmp_path, figures=["distance", "comparison"], formats=["png"])
    again = stabexp.load(tmp_path)
    assert len(again.checks) == sum(len(study.checks) for study in studies.values())
    assert list(again.comparison["brier"].dropna()) == list(
        studies["study-1.2"].comparison["brier"]
    )
    assert str(again) == str(joined)
    assert len(list(tmp_path.glob("figures/*.png"))) == 2


@pytest.mark.parametrize(
    ("folder", "phrases"),
    [
        ("influence-1.2", ["=b as the rows are removed", "for point r0"]),
        ("selection-1.2", ["The stability of the selection is"]),
    ],
)
def test_the_answers_of_release_1_2_are_read_back(folder, phrases):
    text = str(stabexp.load(STORED / folder))
    assert [phrase for phrase in phrases if phrase not in text] == []
