"""Each pass of partial_fit has a new order of rows, which the twins share."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor, _multilayer_perceptron

import stabexp

X, Y = stabexp.SyntheticRegression(3).sample(30, 0)
TWO_TARGETS = np.column_stack([Y, X[:, 0]])
THREE_CLASSES = np.arange(30) % 3
THREE_LABELS = (X > 0).astype(int)


class Wrapper:
    """Makes its network only in the first call of partial_fit."""

    net = None

    def partial_fit(self, X, y):
        if self.net is None:
            self.net = MLPRegressor(hidden_layer_sizes=(2,), random_state=3)
        self.net.partial_fit(X, y)

    def fit(self, X, y):
        self.partial_fit(X, y)

    def predict(self, X):
        return self.net.predict(X)


@pytest.fixture
def orders(monkeypatch):
    """The order of rows of each epoch that any MLP runs."""
    seen = []
    shuffle = _multilayer_perceptron.shuffle

    def recording_shuffle(*arguments, **keywords):
        order = shuffle(*arguments, **keywords)
        seen.append(tuple(order))
        return order

    monkeypatch.setattr(_multilayer_perceptron, "shuffle", recording_shuffle)
    return seen


@pytest.mark.parametrize(
    ("learner", "y"),
    [
        (MLPRegressor(hidden_layer_sizes=(2,)), Y),
        (MLPRegressor(hidden_layer_sizes=(2,), random_state=3), Y),
        (MultiOutputRegressor(MLPRegressor(hidden_layer_sizes=(2,))), TWO_TARGETS),
        (Wrapper(), Y),
    ],
    ids=["open seed", "fixed seed", "nested", "made late"],
)
def test_each_pass_has_a_new_order_and_the_twin_has_the_same(orders, learner, y):
    networks = y.ndim
    stabexp.trajectory(learner, X, y, [0], X[1:2], y[1:2], snapshots=4)
    epochs = 4 * networks
    on_sample, on_twin = orders[-2 * epochs : -epochs], orders[-epochs:]
    assert on_sample == on_twin
    assert len(set(on_sample)) == 4


def test_a_study_has_new_orders_too(orders):
    learner = MLPRegressor(hidden_layer_sizes=(2,), max_iter=1, random_state=3)
    stabexp.measure(learner, sizes=[30], trials=3, pilot=3, snapshots=5)
    assert len(set(orders)) == 5


@pytest.mark.parametrize(
    ("learner", "y", "keywords"),
    [
        (SGDRegressor(), Y, {}),
        (SGDRegressor(shuffle=False), Y, {}),
        (MLPRegressor(hidden_layer_sizes=(3,), batch_size=5), Y, {}),
        (SGDClassifier("log_loss", alpha=0.1), THREE_CLASSES, {"classes": [0, 1, 2]}),
        (OneVsRestClassifier(SGDClassifier(alpha=0.1)), THREE_CLASSES, {"classes": [0, 1, 2]}),
        (MultiOutputRegressor(SGDRegressor()), TWO_TARGETS, {}),
        (MLPClassifier((3,), batch_size=5), THREE_LABELS, {"classes": [0, 1, 2]}),
        (
            MultiOutputClassifier(MLPClassifier((3,), batch_size=5)),
            THREE_LABELS,
            {"classes": [[0, 1]] * 3},
        ),
    ],
)
def test_the_distances_are_those_of_a_plain_loop_with_a_generator(learner, y, keywords):
    def weights(model):
        parts = getattr(model, "estimators_", [model])
        arrays = [
            array for part in parts for array in getattr(part, "coefs_", None) or [part.coef_]
        ]
        return np.concatenate([array.ravel() for array in arrays])

    def with_seed(seed):
        name = "estimator__random_state" if hasattr(learner, "estimator") else "random_state"
        return clone(learner).set_params(**{name: seed})

    fixed = with_seed(7)
    table = stabexp.trajectory(fixed, X, y, [0], X[1:2], y[1:2], snapshots=4, norm=weights)
    assert getattr(fixed, "estimator", fixed).random_state == 7  # the user's object is untouched
    twin_rows = [1, *range(1, 30)]
    one = with_seed(np.random.RandomState(7))
    other = with_seed(np.random.RandomState(7))
    for distance in table["distance"]:
        one.partial_fit(X, y, **keywords)
        other.partial_fit(X[twin_rows], y[twin_rows], **keywords)
        assert distance == pytest.approx(np.linalg.norm(weights(one) - weights(other)), rel=1e-9)


@pytest.mark.sweep
@pytest.mark.parametrize("norm", ["auto", "parameters", "predictions"])
def test_a_multilabel_network_is_followed_in_each_norm(norm):
    y = THREE_LABELS
    table = stabexp.trajectory(MLPClassifier((3,)), X, y, [0], X[:1], 1 - y[:1], norm=norm)
    assert table["distance"].iloc[-1] > 0


@pytest.mark.parametrize(("seed", "distinct"), [(None, 4), (5, 1)])
def test_a_users_class_gets_a_new_integer_in_each_pass_unless_its_seed_is_fixed(seed, distinct):
    seen = []

    class Mine:
        def __init__(self):
            self.random_state = seed

        def partial_fit(self, X, y):
            seen.append(int(self.random_state))
            self.coef_ = y @ X

        fit = partial_fit

        def predict(self, X):
            return X @ self.coef_

    stabexp.trajectory(Mine(), X, Y, [0], X[1:2], Y[1:2], snapshots=4)
    assert seen[-8:-4] == seen[-4:]
    assert len(set(seen[-4:])) == distinct
