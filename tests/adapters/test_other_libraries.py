"""A model of statsmodels or PyTorch that cannot be fitted as it is gets a remedy that works."""

import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp import InputError, RunError, SyntheticRegression, remove_one

X, y = SyntheticRegression(3).sample(30, 0)


@pytest.mark.parametrize(
    "model",
    [
        sm.OLS(y, X),
        sm.OLS(y, X).fit(),
        sm.Logit(y > 0, X),
        make_pipeline(StandardScaler(), sm.GLM(y, X)),
    ],
)
def test_statsmodels_is_refused_with_a_remedy(model):
    with pytest.raises(InputError, match=r"statsmodels is bound to its data.*LinearRegression"):
        remove_one(model, X, y)


def test_a_wrapped_statsmodels_model_works_even_if_it_was_fitted():
    class Wrapped:
        def fit(self, X, y):
            self.result = sm.OLS(y, X).fit()
            return self

        def predict(self, X):
            return self.result.predict(X)

    expected = remove_one(LinearRegression(fit_intercept=False), X, y).distance
    np.testing.assert_allclose(remove_one(Wrapped().fit(X, y), X, y).distance, expected)


class Complaining(LinearRegression):
    """Raises or warns as PyTorch does."""

    def __init__(self, complaint=None):
        super().__init__()
        self.complaint = complaint

    def fit(self, X, y):
        if not isinstance(self.complaint, Warning):
            raise self.complaint
        warnings.warn(self.complaint, stacklevel=1)
        return super().fit(X, y)


def shape_warning(n):
    return UserWarning(
        f"Using a target size (torch.Size([{n}])) that is different to the input size "
        f"(torch.Size([{n}, 1])). This will likely lead to incorrect results due to broadcasting."
    )


@pytest.fixture
def torch_is_loaded(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", mock.MagicMock(Tensor=type("Tensor", (), {})))


@pytest.mark.parametrize(
    ("complaint", "remedy"),
    [
        (
            RuntimeError("mat1 and mat2 must have the same dtype, but got Double and Float"),
            "double",
        ),
        (RuntimeError("Input type (double) and bias type (float) should be the same"), "double"),
        (shape_warning(30), "every target.*squeeze"),
    ],
)
def test_a_network_of_other_types_gets_a_remedy(torch_is_loaded, complaint, remedy):
    with pytest.raises(InputError, match=f"The network.*{remedy}"):
        remove_one(Complaining(complaint), X, y)


def test_other_complaints_of_a_network_stay_as_they_are(torch_is_loaded):
    result = remove_one(Complaining(shape_warning(1)), X, y, rows=[0])
    assert any("Using a target size" in note for note in result.notes)
    with pytest.raises(RunError, match="out of range"):
        remove_one(Complaining(RuntimeError("Float out of range")), X, y)
