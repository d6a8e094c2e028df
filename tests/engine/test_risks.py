"""On many test points, the risks of linear fits are found together afterwards."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stabexp
from stabexp.engine import risks


@pytest.mark.parametrize("learner", [stabexp.RERMClassifier(), Ridge()])
def test_they_equal_those_found_one_by_one(learner, monkeypatch):
    def samples(defer_above):
        monkeypatch.setattr(risks, "_MANY_VALUES", defer_above)
        trials = risks.TRIALS_PER_BLOCK + 3
        return stabexp.measure(learner, sizes=[30], trials=trials, pilot=3).samples

    block_sizes = []
    from_coefficients = risks.from_coefficients

    def counted(cell, coef):
        block_sizes.append(len(coef))
        return from_coefficients(cell, coef)

    monkeypatch.setattr(risks, "from_coefficients", counted)
    together = samples(0)
    assert block_sizes == [risks.TRIALS_PER_BLOCK, 3]
    pd.testing.assert_frame_equal(together, samples(np.inf), rtol=1e-11)
