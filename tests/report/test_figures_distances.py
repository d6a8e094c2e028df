"""The tail of `Distances` shows their order statistics, and what makes those uncertain."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge
from sklearn.tree import ExtraTreeRegressor

import stabexp

RNG = np.random.default_rng(0)
X = RNG.standard_normal((30, 2))
Y = X[:, 0] + RNG.standard_normal(30)


def draw(found, figure="tail", **options):
    return stabexp.plot(found, figure, ax=Figure().add_subplot(), **options)


def given(distances, error=0.0, **fields):
    return stabexp.Distances(np.array(distances), np.full(len(distances), error), "l2", **fields)


def legend(ax):
    return " ".join(" ".join(text.get_text().split()) for text in ax.get_legend().get_texts())


def test_each_point_has_the_share_of_the_changes_that_reach_it():
    found = stabexp.remove_one(Ridge(), X, Y)
    ax = draw(found)
    (line,) = ax.lines
    assert sorted(line.get_ydata()) == sorted(found.distance)
    for share, distance in line.get_xydata():
        assert share == np.mean(found.distance >= distance)
    assert legend(ax) == "measured"
    assert "ℓ2 norm" in ax.get_ylabel()


def test_a_long_curve_is_thinned_but_keeps_its_largest_distances():
    distances = RNG.exponential(size=20_000)
    shares, drawn = draw(given(distances)).lines[0].get_data()
    assert len(drawn) <= 400
    assert list(drawn[:20]) == sorted(distances, reverse=True)[:20]
    assert list(shares) == [np.mean(distances >= distance) for distance in drawn]
    assert shares[-1] == 1


def test_a_noisy_learner_shows_its_noise():
    found = stabexp.remove_one(ExtraTreeRegressor(max_depth=2), X, Y)
    ax = draw(found)
    (noise,) = [line for line in ax.lines if line.get_label().startswith("noise alone")]
    assert 0 < found.noise_floor == noise.get_ydata()[0] < ax.get_ylim()[1]
    assert any(f"by {found.noise_floor:.3g}" in note for note in found.notes)


@pytest.mark.parametrize(
    ("found", "label"),
    [
        (given([1.0, 2.0, 4.0], error=1.5), "certified error"),
        (given([1.0, 2.0, 4.0], np.nan, monte_carlo_error=np.full(3, 1.5)), "standard error"),
    ],
)
def test_large_errors_get_a_band(found, label):
    ax = draw(found)
    (band,) = ax.collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {0, 0.5, 2.5, 3.5, 5.5}
    assert label in legend(ax)


@pytest.mark.parametrize("distances", [[0.0, 0.0, 0.0], [0.0, 0.0, 3.0], [2.0]])
def test_zeros_and_a_single_change_are_in_view(distances):
    ax = draw(given(distances))
    ax.figure.draw_without_rendering()
    low, high = ax.get_ylim()
    assert low < min(distances) <= max(distances) < high
    assert ("Every distance is 0" in legend(ax)) == (not any(distances))


def test_failed_fits_are_counted():
    assert "1 of 3 distances are unknown" in legend(draw(given([1.0, np.nan, 2.0])))
    with pytest.raises(stabexp.InputError, match="No distance is known"):
        draw(given([np.nan]))


@pytest.mark.parametrize(
    "options", [{"figure": "ranking"}, {"x": "lam"}, {"quantity": "gap"}, {"without": "printed"}]
)
def test_other_requests_are_refused(options):
    with pytest.raises(stabexp.InputError, match="Distances have one figure"):
        draw(given([1.0]), **options)
