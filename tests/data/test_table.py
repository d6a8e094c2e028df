"""A table as a population: its draws, its bounds, its encoding and its checks."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from stabexp import InputError, RERMRegressor, Table, measure

_rng = np.random.default_rng(0)
X, y = _rng.normal(size=(20, 2)), _rng.normal(size=20)


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_matrix, sparse.coo_array])
def test_bounds_cover_every_row_on_both_sides(hold):
    rows = np.array([[-30, -40], [0, 0], [0, 1]], dtype=np.int8)
    table = Table(hold(rows), np.array([-128, 0, 1], dtype=np.int8))
    assert (table.feature_bound, table.target_bound) == (50, 128)


def test_a_study_takes_b_from_the_population_and_not_from_its_samples():
    rows = np.vstack([np.tile(X, (50, 1)), [[-300, -400]]])
    study = measure(RERMRegressor(), Table(rows, np.resize(y, 1001)), sizes=[5], trials=2, pilot=3)
    assert study.parameters.set_index("name").value["B"] == 500


@pytest.mark.parametrize("cell", [np.nan, np.inf, "word"])
def test_there_is_no_bound_unless_every_cell_is_a_number(cell):
    assert Table(pd.DataFrame({"a": [1.0, cell]}), [0, 1]).feature_bound is None


def test_rows_are_drawn_with_replacement_and_keep_their_targets():
    table = Table(pd.DataFrame({"a": range(4)}, index=[7, 7, 1, 0]), pd.Series([0, 10, 20, 30]))
    rows, targets = table.sample(4000, np.random.default_rng(0))
    assert (rows.a * 10 == targets).all()
    np.testing.assert_allclose(np.bincount(rows.a), 1000, rtol=0.1)


def test_encoding_keeps_units_and_says_what_it_did():
    frame = pd.DataFrame(
        {
            "size": pd.array([1, None, 5, 9], dtype="Int64"),
            "kind": ["b", "a", "b", None],
            "day": pd.to_datetime(["1970-01-02", "1970-01-04", "1970-01-04", "1969-12-31"]),
            "flag": [True, False, True, True],
        },
        index=list("wxyz"),
    )
    table = Table(frame, y[:4]).encoded()
    assert table.X.to_dict("list") == {
        "size": [1, 5, 5, 9],
        "kind=(missing)": [0, 0, 0, 1],
        "kind=a": [0, 1, 0, 0],
        "day": [1, 3, 3, -1],
        "flag": [1, 0, 1, 1],
    }
    assert table.row_names.tolist() == list("wxyz")
    assert [note.split("'")[1] for note in table.notes] == ["size", "kind", "day"]


def test_numbers_beside_text_stay_numbers():
    table = Table([[0.5, "a"], [1.5, "b"], [4.0, "a"]], y[:3]).encoded()
    assert table.X.to_dict("list") == {"x0": [0.5, 1.5, 4], "x1=b": [0, 1, 0]}
    assert Table(X.astype(object), y).feature_bound == Table(X, y).feature_bound


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_a_standardized_table_is_bounded_by_one(hold):
    rows = np.column_stack([X * [1e6, 1e-6] + [1e9, 0], np.full(20, 0.1)])
    table = Table(hold(rows), 1000 + y).standardized()
    expected = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), np.zeros(20), np.ones(20)])
    np.testing.assert_allclose(
        table.X, expected / np.linalg.norm(expected, axis=1).max(), atol=1e-9
    )
    assert (table.feature_bound, table.target_bound) == pytest.approx((1, 1))


def test_class_labels_are_not_scaled_unless_asked():
    table = Table(X, np.arange(20) % 3 * 5)
    np.testing.assert_array_equal(table.standardized().y, table.y)
    assert table.standardized(scale_target=True).target_bound == 1
    with pytest.raises(InputError, match="text"):
        Table(X, ["a", "b"] * 10).standardized(scale_target=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Table(X, y[1:]), "lengths differ"),
        (lambda: Table(X[:, 0], y), "reshape"),
        (lambda: Table(X[:0], y[:0]), "empty"),
        (lambda: Table([[1, 2], [3]], [0, 1]), "differ in length"),
        (lambda: Table(X * 1j, y), "real numbers"),
        (lambda: Table(X, np.r_[y[1:], np.inf]), "position 19"),
        (lambda: Table(X[:2], ["a", None]), "position 1"),
        (lambda: Table(pd.DataFrame(X, columns=["a", "a"]), y), "two columns named 'a'"),
        (lambda: Table(X, y, row_names="ab"), "2 row names"),
        (lambda: Table([[1.0], [np.inf]], [0, 1]).standardized(), "infinite"),
        (lambda: Table([[np.nan], [np.nan]], [0, 1]).encoded(), "no values"),
        (lambda: Table(np.arange(20_000).astype(str), np.ones(20_000)).encoded(), "20,000 categ"),
    ],
)
def test_bad_input_is_refused_with_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
