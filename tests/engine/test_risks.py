"""On many test points, the risks of linear fits are found together afterwards."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stabexp
from stabexp.engine import risks


@pytest.mark.parametrize("learner", [stabexp.RERMClassifier(), Ridge()])
def test_they_equal_those_found_one_by_one(learner, monkeypatch):
    def samples(least, **more):
        monkeypatch.setattr(risks, "_MANY_VALUES", least)
        return stabexp.measure(learner, sizes=[30], trials=risks.BLOCK + 3, pilot=3, **more).samples

    calls, plain = [], risks._on_test
    monkeypatch.setattr(
        risks,
        "_on_test",
        lambda cell, risk, *rest: calls.append(len(risk)) or plain(cell, risk, *rest),
    )
    together = samples(0)
    assert calls[-2:] == [risks.BLOCK, 3]
    pd.testing.assert_frame_equal(together, samples(np.inf), rtol=1e-11)
