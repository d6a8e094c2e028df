"""Hand-made records, so that a test can put a value exactly where it wants without any fit."""

from types import SimpleNamespace

import numpy as np
import pytest

from stabexp.analysis.draws import Draws
from stabexp.engine.fitted import Comparison
from stabexp.engine.pairs import Risks
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import PilotGroup, Place, Trial

PILOT_GROUPS = 10
DEFAULTS = {
    "distance": np.ones(1),
    "certified_error": np.zeros(1),
    "deviations": np.ones(1 + PILOT_GROUPS),
    "centre_shifts": np.zeros(1 + PILOT_GROUPS),
    "signed_mean": 1.0,
    "fit_norm": 0.0,
    "fit_error": 0.0,
    "risk": 0.0,
    "risk_error": 0.0,
    "empirical_risk": 0.0,
    "held_out_risk": 0.0,
    "largest_loss": 0.0,
    "values": {},
    "watched": None,
}


def make_trial(fields):
    compared = Comparison(fields["distance"], fields["certified_error"], n_iter=0, parts={})
    risks = Risks(
        risk=fields["risk"],
        error=fields["risk_error"],
        empirical=fields["empirical_risk"],
        held_out=fields["held_out_risk"],
        largest_loss=fields["largest_loss"],
    )
    place = Place(
        deviations=fields["deviations"],
        view=0,
        centre_shifts=fields["centre_shifts"],
        signed_mean=fields["signed_mean"],
        size=fields["fit_norm"],
        has_intercept=False,
        error=fields["fit_error"],
        n_iter=0,
    )
    return Trial(0, compared, fields["values"], [], risks, place, {}, watched=fields["watched"])


@pytest.fixture
def draws_of():
    """A function that makes `Draws` at n = 2. Each keyword of `DEFAULTS` has one entry a trial."""

    def make(pilot=100, is_exact=False, **columns):
        assert set(columns) <= set(DEFAULTS)
        trials = [
            make_trial(DEFAULTS | dict(zip(columns, row, strict=True)))
            for row in zip(*columns.values(), strict=True)
        ]
        learner = SimpleNamespace(is_exact=is_exact)
        cell = SimpleNamespace(n=2, learner=learner, risk_at_zero=np.nan)
        records = CellRecords(cell, [PilotGroup({}, pilot)], trials, None, None)
        return Draws(records, delta=0.05, a=2.0)

    return make
