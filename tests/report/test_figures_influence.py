"""The figures of one training set show the rows and the numbers of its tables."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.tree import ExtraTreeClassifier

import stabexp


def draw(result, figure):
    return stabexp.plot(result, figure, ax=Figure().add_subplot())


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    y = X @ [1.0, -1.0] + 0.1 * rng.normal(size=30)
    # Row 7 is an outlier with high leverage.
    X[7] = (4.0, 0.0)
    y[7] = 30.0
    return X, y


@pytest.fixture(scope="module")
def linear(data):
    X, y = data
    return stabexp.influence(
        LinearRegression(), X, y, perturbation="remove", resamples=20, n_jobs=1
    )


@pytest.fixture(scope="module")
def tree(data):
    X, y = data
    return stabexp.influence(
        ExtraTreeClassifier(max_depth=2), X, y > 0, draws=1, resamples=20, n_jobs=1
    )


def test_the_ranking_names_each_bar(linear):
    ax = draw(linear, "ranking")
    top = linear.rows.nlargest(20, "distance")
    assert top["position"].iloc[0] == 7
    assert texts(ax.get_yticklabels()) == [str(row) for row in top["row"]]
    assert [bar.get_width() for bar in ax.patches] == list(top["distance"])
    assert ax.yaxis_inverted()


def test_the_ranking_shows_the_noise(tree):
    ax = draw(tree, "ranking")
    (noise,) = [line for line in ax.lines if line.get_label() == "reseeding alone"]
    assert 0 < noise.get_xdata()[0] == tree.rows["reseed_noise"].iloc[0] < ax.get_xlim()[1]


def test_a_coefficient_cell_holds_the_change_of_its_row_and_term(linear):
    ax = draw(linear, "coefficients")
    rows = texts(ax.get_xticklabels())
    terms = texts(ax.get_yticklabels())
    changes = linear.coefficients.astype({"row": str}).set_index(["row", "term"])["change"]
    assert len(ax.texts) == 7 * 3
    for cell in ax.texts:
        i, j = cell.get_position()
        if "×" not in cell.get_text():  # a number with a power of ten cannot be parsed
            shown = float(cell.get_text().replace("−", "-"))
            assert shown == pytest.approx(changes[rows[i], terms[j]], rel=0.05)


def test_predictions_show_the_widest_spread_or_the_flips(linear, tree):
    table = linear.predictions
    widest = table.loc[(table["high"] - table["low"]).idxmax()]
    ax = draw(linear, "predictions")
    assert texts(ax.get_yticklabels())[0] == str(widest["row"])
    ends = ax.collections[0].get_segments()[0][:, 0] + widest["prediction"]
    assert ends == pytest.approx([widest["low"], widest["high"]])
    flips = tree.predictions.groupby("row")["flip_rate"].first()
    bars = [bar.get_width() for bar in draw(tree, "predictions").patches]
    assert bars == list(flips[flips > 0].nlargest(20))


def test_a_tree_has_no_coefficients_to_draw(tree):
    with pytest.raises(stabexp.InputError, match="Choose from: ranking, prediction_instability"):
        draw(tree, "coefficients")
