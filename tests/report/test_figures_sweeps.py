"""Which learners form one curve, along a parameter and across results."""

import pytest
from matplotlib.figure import Figure

import stabexp


def draw(results, figure, **options):
    return stabexp.plot(results, figure, ax=Figure().add_subplot(), **options)


def line(ax, label):
    """The only line with this label."""
    (match,) = [line for line in ax.lines if line.get_label() == label]
    return match


@pytest.fixture(scope="module")
def sweep():
    learners = {
        f"{loss} {lam}": stabexp.RERMRegressor(loss=loss, lam=lam)
        for loss in ("squared", "huber")
        for lam in (1.0, 0.01, 0.1)
    }
    return stabexp.measure(learners, sizes=[20, 40], trials=8, pilot=4, n_jobs=1)


@pytest.mark.thorough
def test_a_sweep_gives_one_curve_for_each_loss_and_size(sweep):
    ax = draw(sweep, "prop3", x="lam")
    rows = sweep.summary.query("quantity == 'distance'").set_index(["learner", "n"])
    for loss in ("squared", "huber"):
        for n in (20, 40):
            x, y = line(ax, f"{loss} loss, n = {n}: measured mean").get_data()
            assert list(x) == [0.01, 0.1, 1.0]
            assert list(y) == [rows["mean"][f"{loss} {lam}", n] for lam in x]


def test_the_tradeoff_pairs_each_risk_with_its_distance(sweep):
    x, y = line(draw(sweep, "tradeoff", x="lam"), "huber loss, n = 40").get_data()
    first_point = "learner == 'huber 0.01' and n == 40"
    assert x[0] == pytest.approx(sweep.pairs.query(first_point)["distance"].mean())
    assert y[0] == pytest.approx(sweep.samples.query(first_point)["risk"].mean())


def ridge(lam=0.1, d=3, noise=0.1, **options):
    data = stabexp.SyntheticRegression(d, noise=noise)
    learner = stabexp.RERMRegressor(lam=lam)
    return stabexp.measure(learner, data, sizes=[20], trials=4, pilot=4, n_jobs=1, **options)


@pytest.mark.thorough
def test_a_curve_never_joins_learners_that_differ_in_something_else():
    def curves(studies, x):
        ax = draw(studies, "distance", x=x, without="forecast")
        return sorted(list(line.get_xdata()) for line in ax.lines)

    grid = [ridge(lam, d) for lam in (0.1, 1.0) for d in (2, 8)]
    assert curves(grid, "d") == [[2, 8], [2, 8]]
    assert curves(grid, "lam") == [[0.1, 1.0], [0.1, 1.0]]
    assert curves([grid[0], ridge(1.0, 2, noise=0.3)], "lam") == [[0.1], [1.0]]
    assert curves([grid[0], ridge(1.0, 2, norm=4)], "lam") == [[0.1], [1.0]]


def test_several_results_keep_their_labels_and_norms():
    in_l2 = ridge()
    in_l4 = ridge(1.0, norm=4)
    ax = draw({"a": in_l2, "b": in_l4}, "distance")
    ticks = [text.get_text() for text in ax.get_yticklabels()]
    assert ticks == ["a (ℓ2 norm)\nn = 20", "b (ℓ4 norm)\nn = 20"]
    legend = draw([in_l2, in_l4], "prop3").get_legend()
    assert "RERMRegressor(lam=1.0) (ℓ4 norm)" in [text.get_text() for text in legend.get_texts()]


def labels(ax):
    return " | ".join(line.get_label() for line in ax.lines)


def test_several_claims_share_the_axes_and_some_can_be_left_out():
    claims = [
        stabexp.Claim("a", "deviation", lambda c: 1),
        stabexp.Claim("b", "deviation", lambda c: 2),
    ]
    study = ridge(claims=claims)
    ax = draw(study, ["lemma1", "a", "b"], without="printed")
    assert [line(ax, f"Claim “{name}”, surely").get_ydata()[0] for name in "ab"] == [1, 2]
    assert len({line(ax, f"Claim “{name}”, surely").get_color() for name in "ab"}) == 2
    assert "corrected" in labels(ax)
    assert "printed" not in labels(ax)
    assert "McDiarmid" in labels(draw(study, "lemma1"))
    assert "McDiarmid" not in labels(draw(study, "lemma1", without=["mcdiarmid"]))
    for figure, options, message in [
        (["lemma1", "risk"], {}, "'risk' is neither"),
        ("lemma1", {"without": "pritned"}, "Did you mean 'printed'"),
        ("lemma1", {"quantity": "gap"}, "Only the figure 'tail'"),
        ("tail", {"quantity": "risk"}, "Unknown quantity"),
    ]:
        with pytest.raises(stabexp.InputError, match=message):
            draw(study, figure, **options)


def test_a_curve_never_joins_two_perturbations():
    studies = [ridge(0.1), ridge(1.0, perturbation="remove")]
    ax = draw(studies, "distance", x="lam", without="forecast")
    assert [list(line.get_xdata()) for line in ax.lines] == [[0.1], [1.0]]
