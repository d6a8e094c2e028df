"""The text of a result in a terminal and in a notebook, and the facts that its page shares."""

import html
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import stabexp
from stabexp.analysis.results import RESULTS
from stabexp.report import findings, headlines

STORED = Path(__file__).parents[1] / "release" / "format-1"

PRINT_UNPICKLED = """
import pickle, sys

results = pickle.load(sys.stdin.buffer)
assert "stabexp.report.terminal" not in sys.modules
sys.stdout.reconfigure(encoding="utf-8")
texts = [repr(result) for result in results]
texts += [result._repr_html_() for result in results]
assert "matplotlib" not in sys.modules
sys.stdout.buffer.write(pickle.dumps(texts))
"""


def stored(kind):
    return stabexp.load(STORED / f"{kind}-1.1")


def page_of(result, folder):
    stabexp.save(result, folder, figures=[])
    return html.unescape((folder / "report.html").read_text(encoding="utf-8"))


@pytest.mark.thorough
def test_an_unpickled_result_prints_in_a_fresh_process_without_matplotlib():
    saveable = [stored(kind) for kind in RESULTS]
    small = [
        stabexp.Distances(np.ones(2), np.zeros(2), "l2"),
        stabexp.Flip("λ", np.arange(2), before=1.0, after=-1.0),
        stabexp.Witness(np.eye(2), np.ones(2), 0, np.ones((1, 2)), 1.0, 0.5, 0.0, "l2", None),
    ]
    process = subprocess.run(
        [sys.executable, "-c", PRINT_UNPICKLED],
        input=pickle.dumps(saveable + small),
        capture_output=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr.decode()
    expected = [repr(result) for result in saveable + small]
    expected += [result._repr_html_() for result in saveable + small]
    assert pickle.loads(process.stdout) == expected


def test_a_sign_flip_reads_the_same_in_the_terminal_and_on_the_page(tmp_path):
    result = stored("influence")
    for text in (repr(result), page_of(result, tmp_path)):
        assert "4 of the 8 groups" in text
        assert "A smaller set may also flip it." in text


def test_a_flip_by_one_row_does_not_speak_of_a_smaller_set(tmp_path):
    X = np.arange(12.0).reshape(-1, 1)
    y = -X[:, 0] + np.sin(X[:, 0])
    y[-1] = 100  # this row alone makes the slope positive
    flip = stabexp.flip_sign(LinearRegression(), X, y, "x0")
    result = stabexp.influence(LinearRegression(), X, y, flip="x0", resamples=0)
    assert list(flip.rows) == [11]
    assert "smaller set" not in " ".join(flip.notes)
    for text in (repr(result), page_of(result, tmp_path)):
        assert "1 of the 12 rows" in text
        assert "smaller set" not in text


def test_a_flip_rate_reads_the_same_in_the_terminal_and_on_the_page(tmp_path):
    result = stored("influence")
    result = replace(result, predictions=result.predictions.assign(flip_rate=1.0))
    for text in (repr(result), page_of(result, tmp_path)):
        assert "100% of the predicted labels change" in text


def test_the_finding_on_the_forecast_continues_its_headline():
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[40], trials=10, pilot=5)
    headline = headlines.of_study(study)[-1]
    assert headline.startswith("The forecast")
    assert findings.of_study(study)[-1].startswith(headline.removesuffix(".") + " (")


@pytest.mark.parametrize("outputs", [["a"], ["a", "b"]])
def test_a_term_names_its_output_only_if_there_are_several(outputs):
    result = stored("influence")
    terms = result.terms.iloc[[1] * len(outputs)].assign(term="x", output=outputs)
    assert ("x → a" in repr(replace(result, terms=terms))) == (len(outputs) > 1)
