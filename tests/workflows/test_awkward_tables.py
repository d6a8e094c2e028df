"""Rankings, bootstraps, flips and gates on awkward tables, against plain refits.

The references share no code with the package. They drop aliased columns by matrix ranks, as R
does, and fit with NumPy's least squares, scikit-learn or statsmodels.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import LinearRegression, Ridge

import stabexp
from stabexp.cli import main
from stabexp.engine.seeds import root_seed, stream

SEEDS = [0, 1]


class Case(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None


def base(rng, n=36):
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    return X, 0.3 * X["x"].to_numpy() + X["z"].to_numpy() + rng.normal(size=n)


def rare_levels(rng):
    X, y = base(rng)
    rows = np.arange(len(y))
    return Case(X.assign(lone=1.0 * (rows == 3), pair=1.0 * (rows >= 34)), y + 6 * (rows == 3))


def rare_reference_level(rng):
    X, y = base(rng)
    level = np.append(0, 1 + np.arange(35) % 2)
    return Case(X.assign(a=1.0 * (level == 1), b=1.0 * (level == 2)), y + 4 * (level == 0))


def fixed_effects(rng):
    X, y = base(rng)
    firm = np.repeat(np.arange(8), [3, 6] * 4)
    dummies = pd.get_dummies(firm, prefix="firm", drop_first=True, dtype=float)
    return Case(pd.concat([X, dummies], axis=1), y + rng.normal(size=8)[firm], groups=firm)


def collinear(rng):
    X, y = rare_levels(rng)[:2]
    return Case(X.assign(total=X["z"] + X["lone"], constant=3.0, rest=1 - X["pair"]), y)


def badly_scaled(rng):
    X, y = rare_levels(rng)[:2]
    return Case(X * [1e-7, 1e7, 1e3, 1e-3] + [0, 1e9, 0, 0], y)


def far_outlier(rng):
    """Its leverage is 1 within rounding, yet the other rows determine every coefficient."""
    X, y = base(rng)
    X.loc[5, "z"] = 1e10
    return Case(X, y)


def zero_weights(rng):
    X, y = rare_levels(rng)[:2]
    weights = rng.integers(1, 4, len(y)) * 0.5
    weights[[0, 7, 35]] = 0  # so row 34 alone carries `pair`
    return Case(X, y, weights=weights)


def weighted_fixed_effects(rng):
    case = fixed_effects(rng)
    return case._replace(weights=rng.uniform(0.5, 2, len(case.y)) * (case.groups != 2))


def wide(rng):
    X = pd.DataFrame(rng.normal(size=(12, 16))).add_prefix("v").rename(columns={"v0": "x"})
    return Case(X, rng.normal(size=12))


def separation(rng):
    """One category has only successes, and one has a single row of each outcome."""
    X, scores = base(rng, 90)
    y = 1.0 * (rng.random(90) < expit(scores / 2))
    rows = np.arange(90)
    y[[3, 4, 5, 88, 89]] = 1, 1, 1, 0, 1
    return Case(X.assign(sure=1.0 * np.isin(rows, [3, 4, 5]), pair=1.0 * (rows >= 88)), y)


def lone_separated_row(rng):
    X, y = separation(rng)[:2]
    X = X.assign(sure=1.0 * (np.arange(90) == 3), twice=2 * X["z"]).drop(columns="pair")
    return Case(X * [1e-5, 1e5, 1, 1], y, weights=rng.uniform(0.5, 2, 90))


def design(X):
    return np.column_stack([np.ones(len(X)), X])


def independent_columns(Z):
    """As R chooses them: each column that adds to the rank of those before it."""
    Z = np.column_stack([Z[:, 0], Z[:, 1:] - Z[0, 1:]])
    Z = Z / np.maximum(np.linalg.norm(Z, axis=0), 1e-300)
    kept = []
    for j in range(Z.shape[1]):
        if np.linalg.matrix_rank(Z[:, [*kept, j]], tol=1e-9) > len(kept):
            kept.append(j)
    return kept


def by_r(X, y, weights, fit):
    """The intercept and the coefficients, with 0 for an aliased column."""
    X, y, weights = (values[weights > 0] for values in (X, y, weights))
    kept = independent_columns(design(X))
    columns = X[:, np.array(kept[1:], dtype=int) - 1]
    centre, scale = np.median(columns, axis=0), columns.std(axis=0)
    fitted = fit(design((columns - centre) / scale), y, weights)
    parameters = np.zeros(X.shape[1] + 1)
    parameters[kept] = np.append(fitted[0] - fitted[1:] @ (centre / scale), fitted[1:] / scale)
    return parameters


def least_squares(Z, y, weights):
    root = np.sqrt(weights)
    return np.linalg.lstsq(Z * root[:, None], y * root, rcond=1e-14)[0]


def maximum_likelihood(Z, y, weights):
    """After 40 iterations a separated row's probability is within rounding of its limit."""
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(y, Z, sm.families.Binomial(), var_weights=weights)
        return model.fit(maxiter=40, tol=1e-13).params


def minimum_norm(X, y, weights):
    centre, mean = np.average(X, 0, weights), np.average(y, 0, weights)
    root = np.sqrt(weights)
    coef = np.linalg.pinv((X - centre) * root[:, None], 1e-11) @ ((y - mean) * root)
    return np.append(mean - coef @ centre, coef)


def ridge(X, y, weights):
    model = Ridge(0.01, solver="svd").fit(X, y, sample_weight=weights)
    return np.append(model.intercept_, model.coef_)


LEARNERS = {
    "ols": ("ols", lambda *sample: by_r(*sample, least_squares)),
    "LinearRegression": (LinearRegression(), minimum_norm),
    "Ridge(0)": (Ridge(0), minimum_norm),
    "Ridge": (Ridge(0.01), ridge),
    "logit": ("logit", lambda *sample: by_r(*sample, maximum_likelihood)),
}
FOR_ALL = [rare_levels, rare_reference_level, fixed_effects, collinear, zero_weights, wide]
FOR_ALL += [weighted_fixed_effects]
PAIRINGS = [(make, name) for make in FOR_ALL for name in LEARNERS if name != "logit"]
PAIRINGS += [(badly_scaled, "ols"), (far_outlier, "ols")]
PAIRINGS += [(separation, "logit"), (lone_separated_row, "logit")]
every_pairing = pytest.mark.parametrize(
    ("make", "name"), PAIRINGS, ids=[f"{make.__name__}-{name}" for make, name in PAIRINGS]
)
every_seed = pytest.mark.parametrize("seed", SEEDS)


class Reference:
    def __init__(self, case, name):
        self.case, self.name = case, name
        self.learner, self.fit = LEARNERS[name]
        self.X = case.X.to_numpy()
        self.everything = np.arange(len(case.y))
        self.weights = np.ones(len(case.y)) if case.weights is None else case.weights
        labels = self.everything if case.groups is None else case.groups
        self.members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self.terms = ["(intercept)", *case.X]

    def run(self, function, *arguments, **keywords):
        X, y, groups, weights = self.case
        return function(
            self.learner, X, y, *arguments, groups=groups, sample_weight=weights, **keywords
        )

    def parameters(self, rows):
        return self.fit(self.X[rows], self.case.y[rows], self.weights[rows])

    def predictions(self, rows):
        scores = design(self.X) @ self.parameters(rows)
        return expit(scores) if self.name == "logit" else scores

    def without(self, removed):
        return np.delete(self.everything, removed)

    def distances(self, samples):
        full = self.predictions(self.everything)
        return np.array([np.sqrt(np.mean((self.predictions(s) - full) ** 2)) for s in samples])

    def determines(self, rows, term):
        """Whether the term's column adds to the rank of all the others, on these rows."""
        Z = design(self.X[rows][self.weights[rows] > 0])
        others = np.delete(Z, self.terms.index(term), axis=1)
        return len(independent_columns(Z)) > len(independent_columns(others))


@pytest.mark.sweep
@every_seed
@every_pairing
def test_removals(make, name, seed):
    reference = Reference(make(np.random.default_rng(seed)), name)
    result = reference.run(stabexp.influence, perturbation="remove", resamples=0)
    samples = [reference.without(members) for members in reference.members]
    expected = reference.distances(samples)
    np.testing.assert_allclose(result.rows["distance"], expected, rtol=2e-4, atol=1e-8)
    assert not result.rows["failed"].any()
    assert not result.rows["within_noise"][expected.argmax()]

    full = reference.parameters(reference.everything)
    changes = result.coefficients.query("term == 'x'")["change"]
    for change, rows in zip(changes, samples, strict=True):
        if name == "Ridge" or reference.determines(rows, "x"):
            wanted = (full - reference.parameters(rows))[1]
            assert change == pytest.approx(wanted, rel=1e-3, abs=1e-5 * abs(full[1]))
        else:
            assert np.isnan(change)


@pytest.mark.sweep
@every_pairing
def test_replacements(make, name):
    case = make(np.random.default_rng(2))
    reference = Reference(case._replace(groups=None), name)
    n = len(case.y)
    ranked = [0, 3, n - 1]
    result = reference.run(stabexp.influence, rows=ranked, draws=n - 1, resamples=0)
    for row, distance in zip(ranked, result.rows["distance"], strict=True):
        samples = [np.append(reference.without(row), donor) for donor in reference.without(row)]
        assert distance == pytest.approx(reference.distances(samples).mean(), rel=2e-4, abs=1e-8)


@pytest.mark.sweep
@every_seed
@every_pairing
def test_bootstraps(make, name, seed):
    reference = Reference(make(np.random.default_rng(seed)), name)
    result = reference.run(stabexp.influence, draws=0, resamples=8, rng=seed)
    count = len(reference.members)
    changes = []
    for number in range(8):
        drawn = stream(root_seed(seed), "resample", number).integers(count, size=count)
        rows = np.concatenate([reference.members[unit] for unit in drawn])
        changes.append(reference.predictions(rows) - reference.predictions(reference.everything))
    expected = np.abs(changes).mean(axis=0)
    np.testing.assert_allclose(result.predictions["mape"], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.sweep
@every_seed
@every_pairing
def test_flips(make, name, seed):
    reference = Reference(make(np.random.default_rng(seed)), name)
    flip = reference.run(stabexp.flip_sign, "x")
    assert flip.before == pytest.approx(reference.parameters(reference.everything)[1], rel=1e-5)
    single_flips = [
        members
        for members in reference.members
        if reference.determines(reference.without(members), "x")
        and reference.parameters(reference.without(members))[1] * flip.before < 0
    ]
    if flip.rows is None:
        assert not single_flips
        return
    kept = reference.without(flip.rows)
    assert flip.after == pytest.approx(reference.parameters(kept)[1], rel=1e-4)
    assert flip.after * flip.before < 0
    if name != "Ridge" and not reference.determines(kept, "x"):
        assert not reference.determines(reference.everything, "x")
        assert any("The data do not determine 'x'" in note for note in flip.notes)
    if single_flips:
        assert any(np.array_equal(flip.rows, members) for members in single_flips)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "make", [*FOR_ALL[:-2], badly_scaled, far_outlier, separation, lone_separated_row]
)
def test_a_gate_on_the_default_model_turns_at_the_largest_distance(make, tmp_path):
    case = make(np.random.default_rng(0))
    reference = Reference(case, "logit" if len(set(case.y)) == 2 else "ols")
    largest = reference.distances([reference.without(rows) for rows in reference.members]).max()
    table = case.X.assign(y=case.y)
    words = ["influence", str(tmp_path / "table.csv"), "--target", "y", "--resamples", "0"]
    words += ["--perturbation", "remove", "--figures", "--quiet", "--jobs", "1", "--overwrite"]
    words += ["--out", str(tmp_path / "result")]
    for flag, values in {"group": case.groups, "weight": case.weights}.items():
        if values is not None:
            table[flag] = values
            words += [f"--{flag}", flag]
    table.to_csv(tmp_path / "table.csv", index=False)
    assert main([*words, "--fail-above", f"distance={0.999 * largest}"]) == 3
    assert main([*words, "--fail-above", f"distance={1.001 * largest}"]) == 0
