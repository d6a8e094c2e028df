"""`replace_one` and `remove_one`: their order, their result and their checks."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge

from stabexp import InputError, RERMRegressor, SyntheticRegression, remove_one, replace_one

X, y = SyntheticRegression(3).sample(30, np.random.default_rng(0))
X_new, y_new = SyntheticRegression(3).sample(4, np.random.default_rng(1))
LEARNERS = [RERMRegressor(), LinearRegression(), LinearRegression(fit_intercept=False), Ridge()]


def coefficients(learner, X, y):
    model = type(learner)(**learner.get_params()).fit(X, y)
    return np.append(model.coef_, getattr(model, "intercept_", 0))


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_replacement_is_a_plain_refit_in_the_order_given(learner, hold):
    rows, expected = [29, 2, 2, 0], []
    for row, x, target in zip(rows, X_new, y_new, strict=True):
        X_i, y_i = X.copy(), y.copy()
        X_i[row], y_i[row] = x, target
        expected.append(
            np.linalg.norm(coefficients(learner, X, y) - coefficients(learner, X_i, y_i))
        )
    found = replace_one(learner, hold(X), y, [*rows, 5], np.vstack([X_new, X[5]]), [*y_new, y[5]])
    np.testing.assert_allclose(found.distance, [*expected, 0], rtol=1e-9)
    assert not found.distance.flags.writeable


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_row_is_removed_by_default(learner):
    less = [coefficients(learner, np.delete(X, i, 0), np.delete(y, i)) for i in range(30)]
    expected = np.linalg.norm(less - coefficients(learner, X, y), axis=1)
    np.testing.assert_allclose(remove_one(learner, X, y).distance, expected, rtol=1e-8)


@pytest.mark.parametrize("rows", [[30], [-1], [0.0], [True], [], [[0]], ["a"], [[0], [1, 2]]])
def test_rows_must_be_positions(rows):
    with pytest.raises(InputError, match="from 0 to 29"):
        remove_one(Ridge(), X, y, rows)


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ((X_new[:2], y_new[:2]), "lengths differ"),
        ((X_new[:1, :2], y_new[:1]), "Match the columns"),
        ((X_new[0], y_new[:1]), r"reshape\(1, -1\)"),
        ((X_new[:1], ["a"]), "same kind of targets"),
        ((X_new[:1], [np.nan]), "y_new has 1 missing"),
        (([["a", "b", "c"]], [0.0]), "holds text"),
        ((X_new[:1] * np.nan, [0.0]), "NaN"),
    ],
)
@pytest.mark.parametrize("learner", [Ridge(), RERMRegressor()])
def test_bad_new_rows_are_refused(learner, new, cause):
    with pytest.raises(InputError, match=cause):
        replace_one(learner, X, y, [0], *new)
