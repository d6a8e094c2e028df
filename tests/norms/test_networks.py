"""norm="parameters", against weights read by hand."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp

X, Y = stabexp.SyntheticClassification(4, noise=0.2).sample(40, 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_an_mlp_in_total_and_by_layer(steps):
    net = MLPClassifier((5, 3), max_iter=10, batch_size=8, random_state=0)
    learner = make_pipeline(*steps, net) if steps else net
    found = stabexp.replace_one(learner, X, Y, [1], X[:1], -Y[:1], norm="parameters")
    X_i, y_i = X.copy(), Y.copy()
    X_i[1], y_i[1] = X[0], -Y[0]
    one, other = (make_pipeline(*steps, clone(net)).fit(*s)[-1] for s in ((X, Y), (X_i, y_i)))
    layers = [
        np.linalg.norm(
            np.append(one.coefs_[k] - other.coefs_[k], one.intercepts_[k] - other.intercepts_[k])
        )
        for k in range(3)
    ]
    np.testing.assert_allclose([found.parts[f"layer {k}"][0] for k in (1, 2, 3)], layers)
    assert (found.distance[0], found.norm) == (pytest.approx(np.linalg.norm(layers)), "parameters")


def test_twins_share_their_start_and_a_study_says_what_the_deviation_is_not():
    net = MLPClassifier((8,), max_iter=3)
    same = stabexp.replace_one(net, X, Y, [1], X[1:2], Y[1:2], norm="parameters")
    assert same.distance[0] == 0
    study = stabexp.measure(net, sizes=[40], trials=5, pilot=3, norm="parameters")
    assert study.pairs["distance"].max() < 0.05 * study.samples["deviation"].min()
    assert any("no deviation of functions" in caution for caution in study.cautions)


def test_a_model_without_a_network_is_refused():
    with pytest.raises(
        stabexp.InputError, match=r"^norm='parameters' needs a network, but this Ridge"
    ):
        stabexp.remove_one(Ridge(), X, Y, norm="parameters")
