"""The units of work of a study. Each is a pure function of the job and its own key."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.data import rows
from stabexp.engine import audit
from stabexp.engine.guard import Failure
from stabexp.engine.pairs import Base, Changes, Record, fit_base
from stabexp.engine.plan import Cell
from stabexp.engine.search import search
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source
from stabexp.learners import settings
from stabexp.learners.fits import Fits, LinearFits
from stabexp.norms.space import Centre, NormMismatchError, Space

GROUPS = 10  # of the pilot, for the jackknife
_SIGNS = 4  # Rademacher vectors a trial


@dataclass
class StudyJob:
    """A unit is (phase, cell, norm, index)."""

    source: Source
    cells: list[Cell]
    pairs: int
    pilot: int | None
    budget: int
    _spaces: dict[int, Space] = field(default_factory=dict)
    _centres: dict[int, Centre] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spaces": {}, "_centres": {}}

    def pilot_size(self, cell: Cell) -> int:
        # An RKHS centre keeps the support vectors of every pilot fit, so each costs in each trial.
        return self.pilot or (20 if cell.norm.kind == "rkhs" else 100)

    def run(self, unit: tuple[Any, ...], given: Any) -> Record:
        phase, c, _, index = unit
        cell = self.cells[c]
        if c not in self._spaces:
            self._spaces, self._centres = (
                {c: cell.norm.space(self.source.scene(cell.n).norm[0])},
                {},
            )
        try:
            if phase == "pilot":
                return self._pilot(cell, self._spaces[c], index)
            if phase == "trial":
                if given and c not in self._centres:
                    self._centres[c] = self._spaces[c].centre(*given)
                return self._trial(cell, self._spaces[c], self._centres.get(c), index)
            if phase == "audit":
                return self._audit(cell, self._spaces[c], given)
            return self._search(cell, self._spaces[c])
        except NormMismatchError as error:
            raise NormMismatchError(str(error), cell.name) from None

    def _base(self, cell: Cell, space: Space, purpose: str, index: int) -> Base | Failure:
        seed = self.source.seed
        X, y = self.source.draw(cell.n, stream(seed, purpose, cell.n, index))
        return fit_base(cell.learner, space, X, y, fit_seed(seed, purpose, cell.n, index))

    def _changes(self, n: int, trial: int) -> Changes:
        rng = stream(self.source.seed, "replacement", n, trial)
        return Changes(rng.integers(n, size=self.pairs), *self.source.draw(self.pairs, rng))

    def _pilot(self, cell: Cell, space: Space, group: int) -> Record:
        points, failures = [], []
        for index in range(group, self.pilot_size(cell), GROUPS):
            base = self._base(cell, space, "pilot", index)
            if isinstance(base, Failure):
                failures.append([index, base.message])
            else:
                points.append(base.point)
        total = space.total(points) if points else None
        return {"total": total, "count": len(points), "failures": failures}

    def _trial(self, cell: Cell, space: Space, centre: Centre | None, trial: int) -> Record:
        base = self._base(cell, space, "trial", trial)
        if isinstance(base, Failure):
            return {"failures": [[None, base.message]]}
        changes, scene = self._changes(cell.n, trial), self.source.scene(cell.n)
        scoring = cell.scoring
        # In the prediction norm each fit is evaluated on all of these points anyway.
        shared = cell.norm.kind == "predictions" and cell.norm.outputs == scoring.kind
        test = scene.norm if shared and not cell.learner.has_fast_path else scene.loss
        old = rows.take(base.X, changes.at), base.y[changes.at]
        own = rows.stack(old[0], changes.X), rows.stack(old[1], changes.y)

        def of_sample() -> tuple[Record, Array, Array]:
            constant = audit.is_constant(base, test[0])
            risks = scoring.losses(base.fit, *scene.risk)[0]
            # The first points of the norm are those of the loss, whichever was evaluated.
            if scene.risk is scene.norm:
                at_test = risks[: len(scene.loss[1])]
            else:
                at_test = scoring.losses(base.fit, *test)[0, : len(scene.loss[1])]
            seen = {
                "risk": float(risks.mean()),
                "risk_error": 0.0 if scene.exact else float(risks.std() / math.sqrt(len(risks))),
                "empirical_risk": float(scoring.losses(base.fit, base.X, base.y).mean()),
                "constant": constant,
            }
            return seen, at_test, scoring.losses(base.fit, *own)[0]

        outcome = base.attempt(of_sample)
        if isinstance(outcome, Failure):
            return {"failures": [[None, outcome.message]]}
        seen: Record = outcome[0]
        at_test, at_own = outcome[1:]
        change, paired = np.full(self.pairs, np.nan), np.full(self.pairs, np.nan)

        def of_neighbours(fits: Fits, which: Array) -> None:
            moved = np.abs(scoring.losses(fits, *test)[:, : len(at_test)] - at_test).max(axis=1)
            both = np.concatenate([which, which + self.pairs])
            swapped = rows.take(own[0], both), own[1][both]
            if isinstance(fits, LinearFits):
                twice = fits[np.tile(np.arange(len(fits)), 2)]
                rise = scoring.own_losses(twice, *swapped) - at_own[both]
            else:
                rise = scoring.losses(fits, *swapped)[0] - at_own[both]
            paired[which] = rise[: len(which)]
            change[which] = np.maximum(moved, np.abs(rise).reshape(2, -1).max(axis=0))

        record = base.compare(changes, of_neighbours, len(test[1]))
        if cell.norm.kind != "predictions":  # the same hypothesis, up to rounding in the losses
            change[record["distance"] == 0] = paired[record["distance"] == 0] = 0
        record |= {"row": changes.at, "loss_change": change, "paired_gap": paired}
        return record | seen | self._place(cell, base, centre, trial) | _alphas(cell, base, changes)

    def _place(self, cell: Cell, base: Base, centre: Centre | None, trial: int) -> Record:
        """Where h_S lies in its space."""
        rng = stream(self.source.seed, "signs", cell.n, trial)
        signs = rng.integers(2, size=(_SIGNS, cell.n), dtype=np.int8) * 2.0 - 1
        intercept = base.space.has_intercept(base.point)
        deviations, view = centre.locate(base.point) if centre else np.full((2, 2), np.nan)
        return {
            "deviations": deviations,
            "view": view,
            "centre_shifts": centre.shifts if centre else np.full(2, np.nan),
            "signed_mean": base.space.signed_sum(base.X, signs, intercept) / cell.n,
            "size": base.space.size(base.point),
            "intercept": intercept,
            "fit_error": float(base.fit.errors[0] * base.space.stretch(base.fit)),
            "base_n_iter": settings.iterations(base.fit.model),
        }

    def _audit(self, cell: Cell, space: Space, picks: list[tuple[int, int]]) -> Record:
        record: Record = {"repeated": [], "reseeded": [], "tightened": [], "failures": []}
        for trial, pair in picks:
            base = self._base(cell, space, "trial", trial)
            if isinstance(base, Failure):
                record["failures"].append([pair, base.message])
                continue
            record["repeated"].append(audit.repeated(base))
            record["reseeded"].append(audit.reseeded(base, 0, fixed_too=False))
            for distance in audit.tightened(base, self._changes(cell.n, trial)[[pair]]):
                record["tightened"].append([trial, pair, distance])
        return record

    def _search(self, cell: Cell, space: Space) -> Record:
        found = search(cell.learner, space, self.source, cell.n, self.budget)
        record = {"distance": found.distance, "error": found.error, "failures": []}
        return record | _alphas(cell, found.base, found.change)


def _alphas(cell: Cell, base: Base, changes: Changes) -> Record:
    """An α that depends on the position may depend on the seed too, so it is asked for again."""
    if cell.stated is None or not cell.stated._by_position:
        return {}
    stated = cell.learner.stability(cell.problem, base.seed)
    alpha = np.broadcast_to(np.asarray(stated.alpha if stated else np.nan, float), cell.n)
    rms = float(np.sqrt(np.mean(alpha**2)))
    return {"alpha_i": alpha[changes.at], "alpha": float(alpha.max()), "alpha_rms": rms}
