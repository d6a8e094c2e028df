"""Polars and Arrow tables give what the same pandas frame gives."""

import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp.data import rows

rng = np.random.default_rng(0)
COLUMNS = {
    "size": rng.normal(size=30).tolist(),
    "rooms": rng.integers(1, 5, 30).tolist(),
    "town": ["Bern", "Basel", "Chur"] * 10,
}
PRICES = rng.normal(size=30).tolist()
BY_NAME = make_pipeline(
    make_column_transformer(
        (StandardScaler(), ["size", "rooms"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    ),
    Ridge(),
)


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


@pytest.fixture(params=["polars", "arrow"])
def frame(request):
    return pa.table if request.param == "arrow" else request.getfixturevalue("pl").DataFrame


def first_rows(count, names=("town", "rooms", "size")):
    return {name: COLUMNS[name][:count] for name in names}


def ranking(frame):
    extras = frame({"price": PRICES, "firm": list("abcde") * 6, "weight": [1, 2, 3] * 10})
    result = stabexp.influence(
        BY_NAME,
        frame(COLUMNS),
        extras["price"],
        groups=extras["firm"],
        sample_weight=extras["weight"],
        points=frame(first_rows(4)),
        perturbation="remove",
        resamples=0,
    )
    return result.rows


def replacement(frame):
    y_new = frame({"price": [1.0, 2.0]})
    y = frame({"price": PRICES})
    X_new = frame(first_rows(2))
    return stabexp.replace_one(BY_NAME, frame(COLUMNS), y, [5, 6], X_new, y_new).distance


def removal(frame):
    points = frame(first_rows(4))
    return stabexp.remove_one(BY_NAME, frame(COLUMNS), PRICES, rows=[1], points=points).distance


def study(frame):
    class Houses:
        def sample(self, n, rng):
            size = rng.normal(size=n)
            return frame({"size": size, "age": size**2}), frame({"price": size})["price"]

    learner = make_pipeline(make_column_transformer(("passthrough", ["age"])), Ridge())
    points = frame({"age": [1.0], "size": [2.0]})
    options = {"sizes": [20], "trials": 3, "pilot": 3, "points": points}
    return stabexp.measure(learner, Houses(), **options).pairs["distance"]


def training(frame):
    X = frame(first_rows(30, ["size", "rooms"]))
    X_new = frame(first_rows(1, ["rooms", "size"]))
    return stabexp.trajectory(SGDRegressor(), X, PRICES, [3], X_new, [1.0], snapshots=2)["distance"]


def flip(frame):
    X = frame(first_rows(30, ["size", "rooms"]))
    return [stabexp.flip_sign(Ridge(), X, PRICES, "rooms").before]


@pytest.mark.sweep
@pytest.mark.parametrize("run", [ranking, replacement, removal, study, training, flip])
def test_each_function_gives_what_it_gives_for_pandas(frame, run):
    pd.testing.assert_frame_equal(pd.DataFrame(run(frame)), pd.DataFrame(run(pd.DataFrame)))


def test_a_table_keeps_names_and_kinds(frame):
    columns = {
        "day": [date(1970, 1, 2), date(1970, 1, 4), None],
        "rooms": [1, None, 3],
        "town": ["Bern", None, "Bern"],
    }
    table = stabexp.Table(frame(columns), frame({"price": [1, 2, 3]})).encoded()
    assert table.X.to_dict("list") == {
        "day": [1, 3, 2],
        "rooms": [1, 2, 3],
        "town=(missing)": [0, 1, 0],
    }
    assert table._targets == ["price"]


def test_polars_types_are_kept_without_pyarrow(pl, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    X = pl.DataFrame(
        {
            "grade": pl.Series(["low", "high"], dtype=pl.Enum(["low", "middle", "high"])),
            "code": pl.Series(["10", "20"], dtype=pl.Categorical),
            "cost": [Decimal("1.5"), Decimal("2.5")],
            "sold": [True, None],
        }
    )
    table = stabexp.Table(X, pl.Series("price", [1.0, 2.0]))
    assert table.X["grade"].cat.codes.tolist() == [0, 2]
    assert table.X["code"].cat.categories.tolist() == ["10", "20"]
    np.testing.assert_array_equal(table.X[["cost", "sold"]], [[1.5, 1], [2.5, np.nan]])
    assert table._targets == ["price"]


def test_a_frame_with_booleans_gives_numeric_rows_for_an_array(frame):
    points = rows.as_points(frame({"size": [0.5], "odd": [True]}), np.zeros((3, 2)))
    assert points.dtype == float
    assert points.tolist() == [[0.5, 1]]


def test_polars_input_that_is_no_table_of_values(pl):
    with pytest.raises(stabexp.InputError, match=r"LazyFrame.*collect"):
        stabexp.Table(pl.LazyFrame(COLUMNS), PRICES)
    with pytest.raises(stabexp.InputError, match="'pair' holds several values"):
        stabexp.Table(pl.DataFrame({"pair": np.ones((30, 2))}), PRICES)
