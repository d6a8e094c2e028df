"""The losses of one trial: the risks of h_S, and how each neighbour changes the loss."""

import math

import numpy as np

from stabexp._types import Array
from stabexp.data import rows
from stabexp.engine import audit
from stabexp.engine.pairs import Base, Changes, Record
from stabexp.engine.plan import Cell
from stabexp.engine.source import Scene
from stabexp.learners.fits import Fits, LinearFits, ModelFit


class Risks:
    """Making one evaluates h_S. `look` then takes its neighbours, and fills in `record`."""

    def __init__(self, cell: Cell, scene: Scene, base: Base, changes: Changes) -> None:
        self.scoring = scoring = cell.scoring
        # In the prediction norm each fit is evaluated on all of these points anyway.
        shared = cell.norm.kind == "predictions" and cell.norm.outputs == scoring.kind
        self.test = scene.norm if shared and not cell.learner.has_fast_path else scene.loss
        # The examples that leave, then those that enter.
        self.swapped = (
            rows.stack(rows.take(base.X, changes.at), changes.X),
            rows.stack(base.y[changes.at], changes.y),
        )
        fit = self._quickest(base.fit)
        risks = scoring.losses(fit, *scene.risk)[0]
        on_test = risks if scene.risk is scene.norm else scoring.losses(fit, *self.test)[0]
        self.at_test = on_test[: len(scene.loss[1])]  # the loss's points are the norm's first
        constant = audit.is_constant(fit, self.test[0])
        empirical = scoring.losses(fit, base.X, base.y)[0]
        self.at_swapped = scoring.losses(fit, *self.swapped)[0]
        risk = float(risks.sum()) / len(risks)
        variance = max(float(risks @ risks) / len(risks) - risk**2, 0)
        self.record: Record = {
            "risk": risk,
            "risk_error": 0.0 if scene.exact else math.sqrt(variance / len(risks)),
            "empirical_risk": float(empirical.sum()) / len(empirical),
            "constant": constant,
            "loss_change": np.full(len(changes), np.nan),
            "paired_gap": np.full(len(changes), np.nan),
        }

    def _quickest(self, fits: Fits) -> Fits:
        """A product with the checked coefficients is far cheaper than the model's own call."""
        on_scores = self.scoring.theory is not None
        return (fits.affine or fits) if isinstance(fits, ModelFit) and on_scores else fits

    def look(self, fits: Fits, which: Array) -> None:
        fits = self._quickest(fits)
        moved = self.scoring.losses(fits, *self.test)[:, : len(self.at_test)] - self.at_test
        both = np.concatenate([which, which + len(self.at_swapped) // 2])
        swapped = rows.take(self.swapped[0], both), self.swapped[1][both]
        if isinstance(fits, LinearFits) and len(fits) > 1:
            own = self.scoring.own_losses(fits[np.arange(len(both)) % len(fits)], *swapped)
        else:
            own = self.scoring.losses(fits, *swapped)[0]
        rise = (own - self.at_swapped[both]).reshape(2, -1)
        self.record["paired_gap"][which] = rise[0]
        largest = np.abs(moved, out=moved).max(axis=1)
        self.record["loss_change"][which] = np.maximum(largest, np.abs(rise).max(axis=0))
