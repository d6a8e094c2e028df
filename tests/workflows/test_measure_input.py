"""Bad input to `measure` gets a clear error before any work starts."""

import numpy as np
import pytest

import stabexp
from stabexp import Claim, RERMClassifier, RERMRegressor, Table

X, y = stabexp.SyntheticRegression(2).sample(20, np.random.default_rng(0))
HOLED = np.where(X[3, 1] == X, np.nan, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"learners": RERMRegressor(lam=-1)}, "lam must be"),
        (lambda: {"learners": RERMRegressor(p=1)}, "p must be"),
        (lambda: {"learners": RERMRegressor("hinge")}, "Unknown loss"),
        (lambda: {"learners": {}}, "at least one learner"),
        (lambda: {"learners": [RERMRegressor()]}, "fit and predict"),
        (lambda: {"data": Table(HOLED, y)}, "NaN"),
        (lambda: {"data": Table(X, HOLED[:, 1])}, "NaN"),
        (lambda: {"data": Table(X, y[1:])}, "lengths differ"),
        (lambda: {"data": (X, y)}, r"Table\(X, y\)"),
        (lambda: {"learners": RERMClassifier(), "data": Table(X, np.ones(20))}, "one class"),
        (lambda: {"delta": 0}, "delta"),
        (lambda: {"delta": float("nan")}, "delta"),
        (lambda: {"a": 1}, "a must be"),
        (lambda: {"sizes": []}, "sizes"),
        (lambda: {"sizes": [10.5]}, "size"),
        (lambda: {"trials": 0}, "trials"),
        (lambda: {"norm": "l2"}, "Unknown norm"),
        (lambda: {"rng": -1}, "rng"),
        (lambda: {"claims": [Claim("c", "distanse", lambda c: 1)]}, "Did you mean 'distance'"),
        (lambda: {"claims": [Claim("lemma1", "distance", lambda c: 1)]}, "Rename"),
        (lambda: {"claims": [Claim("c", "distance", 3)]}, "function of the context"),
        (lambda: {"claims": [Claim("c", "distance", lambda c: c.lamda)]}, "unknown name 'lamda'"),
        (lambda: {"claims": [Claim("c", "distance", lambda c: [1, 2])]}, "one for each"),
        (lambda: {"claims": [Claim("c", "distance", lambda c: 1 / (c.n - 200))]}, "n=200"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, arguments, message):
    with pytest.raises(stabexp.InputError, match=message):
        stabexp.measure(**{"learners": RERMRegressor(), "out": tmp_path / "out"} | arguments())
    assert not (tmp_path / "out").exists()
