"""The manual's wrapper with the real PyTorch. `make test-torch` runs these."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stabexp
from stabexp.execution.fingerprint import digest

pytestmark = pytest.mark.torch
MANUAL = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(import torch\n.*?)```", MANUAL, re.S)[1]
X, Y = stabexp.SyntheticRegression(4).sample(40, 0)


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def Network():
    names = {"__name__": "manual"}
    exec(EXAMPLE, names)
    return names["Network"]


def test_the_distance_is_that_of_two_runs_from_one_seed(torch, Network):
    class Seeded(Network):
        def fit(self, X, y):
            torch.manual_seed(3)
            return super().fit(X, y)

    found = stabexp.replace_one(Seeded(), X, Y, [2], X[:1], -Y[:1], norm="parameters")
    X_i, y_i = X.copy(), Y.copy()
    X_i[2], y_i[2] = X[0], -Y[0]
    one, other = (Seeded().fit(*sample).net for sample in ((X, Y), (X_i, y_i)))
    flat = torch.nn.utils.parameters_to_vector
    for name, part in found.parts.items():
        move = flat(one[int(name)].parameters()) - flat(other[int(name)].parameters())
        assert part[0] == pytest.approx(move.norm().item(), rel=1e-5)
    assert list(found.parts) == ["0", "2"]


def test_the_generator_and_the_threads_are_set_for_each_fit_and_put_back(torch, Network):
    class Counting(Network):
        def fit(self, X, y):
            assert torch.get_num_threads() == 1
            return super().fit(X, y)

    torch.set_num_threads(2)
    state = torch.get_rng_state()
    found = stabexp.replace_one(Counting(), X, Y, [0, 1], X[[0, 0]], Y[[0, 0]], norm="parameters")
    assert found.distance[0] == 0 < found.distance[1]
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == 2


def test_a_trajectory_ends_where_fit_does_if_fit_is_its_passes(Network):
    arguments = Network(epochs=6), X, Y, [2], X[:1], -Y[:1]
    along = stabexp.trajectory(*arguments, snapshots=6, norm="parameters")
    assert (
        along["distance"].iloc[-1] == stabexp.replace_one(*arguments, norm="parameters").distance[0]
    )


def test_workers_give_the_same_numbers(Network):
    small = {"sizes": [30], "trials": 6, "pilot": 3, "norm": "parameters", "snapshots": 2}
    one, two = (stabexp.measure(Network(epochs=2), n_jobs=jobs, **small) for jobs in (1, 2))
    for table in ("pairs", "samples", "trajectories"):
        pd.testing.assert_frame_equal(getattr(one, table), getattr(two, table), check_exact=True)


def test_a_learner_that_imports_torch_in_fit_is_seeded_too():
    script = """
import stabexp
class Late:
    def fit(self, X, y):
        import torch
        self.net, self.threads = torch.nn.Linear(X.shape[1], 1), torch.get_num_threads()
    def predict(self, X):
        return self.threads * X @ self.net.weight.detach().numpy()[0]
X, y = stabexp.SyntheticRegression(3).sample(9, 0)
print(stabexp.remove_one(Late(), X, y, n_jobs=2).distance.max())
"""
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", script]).strip() == b"0.0"


def test_a_bare_module_is_refused_and_weights_count_in_the_fingerprint(torch):
    with pytest.raises(stabexp.InputError, match="Wrap it in a class"):
        stabexp.remove_one(torch.nn.Linear(4, 1), X, Y)
    one, two, other = (torch.tensor(np.arange(3.0) * k) for k in (1, 1, 2))
    assert digest(one) == digest(two) != digest(other)
