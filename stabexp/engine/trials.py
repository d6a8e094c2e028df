"""The units of work of a study. Each is a pure function of the job and its own key."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.engine import audit
from stabexp.engine.guard import Failure
from stabexp.engine.pairs import Base, Changes, Record, fit_base
from stabexp.engine.plan import Cell
from stabexp.engine.risks import Risks
from stabexp.engine.search import search
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source
from stabexp.learners import settings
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

    def _base(
        self, cell: Cell, space: Space, purpose: str, index: int
    ) -> tuple[Base | Failure, np.random.Generator]:
        """The fit on a sample, and the sample's stream, from which its changes come next."""
        key = (self.source.seed, purpose, cell.n, index)
        rng = stream(*key)
        return fit_base(cell.learner, space, *self.source.draw(cell.n, rng), fit_seed(*key)), rng

    def _perturb(self, n: int, rng: np.random.Generator) -> tuple[Array, Changes]:
        """Rademacher signs, then the replacements, so that `pairs` has no effect on the signs."""
        bits = np.unpackbits(np.frombuffer(rng.bytes(_SIGNS * n // 8 + 1), np.uint8))
        signs = bits[: _SIGNS * n].reshape(_SIGNS, n) * 2.0 - 1
        return signs, Changes(rng.integers(n, size=self.pairs), *self.source.draw(self.pairs, rng))

    def _pilot(self, cell: Cell, space: Space, group: int) -> Record:
        points, failures = [], []
        for index in range(group, self.pilot_size(cell), GROUPS):
            base, _ = self._base(cell, space, "pilot", index)
            if isinstance(base, Failure):
                failures.append([index, base.message])
            else:
                points.append(base.point)
        total = space.total(points) if points else None
        return {"total": total, "count": len(points), "failures": failures}

    def _trial(self, cell: Cell, space: Space, centre: Centre | None, trial: int) -> Record:
        base, rng = self._base(cell, space, "trial", trial)
        if isinstance(base, Failure):
            return {"failures": [[None, base.message]]}
        signs, changes = self._perturb(cell.n, rng)
        risks = base.attempt(partial(Risks, cell, self.source.scene(cell.n), base, changes))
        if isinstance(risks, Failure):
            return {"failures": [[None, risks.message]]}
        record = base.compare(changes, risks.look, len(risks.test[1]))
        record |= risks.record | {"row": changes.at}
        if cell.norm.kind != "predictions":  # the same hypothesis, up to rounding in the losses
            same = record["distance"] == 0
            record["loss_change"][same] = record["paired_gap"][same] = 0
        return record | self._place(base, centre, signs) | _alphas(cell, base, changes)

    def _place(self, base: Base, centre: Centre | None, signs: Array) -> Record:
        """Where h_S lies in its space."""
        intercept = base.space.has_intercept(base.point)
        deviations, view = centre.locate(base.point) if centre else np.full((2, 2), np.nan)
        return {
            "deviations": deviations,
            "view": view,
            "centre_shifts": centre.shifts if centre else np.full(2, np.nan),
            "signed_mean": base.space.signed_sum(base.X, signs, intercept) / len(base.y),
            "size": base.space.size(base.point),
            "intercept": intercept,
            "fit_error": float(base.fit.errors[0] * base.space.stretch(base.fit)),
            "base_n_iter": settings.iterations(base.fit.model),
        }

    def _audit(self, cell: Cell, space: Space, picks: list[tuple[int, int]]) -> Record:
        record: Record = {"repeated": [], "reseeded": [], "tightened": [], "failures": []}
        if cell.learner.has_fast_path and not hasattr(cell.learner.estimator, "random_state"):
            return record  # solved exactly, with no seed and no tolerance
        for trial, pair in picks:
            base, rng = self._base(cell, space, "trial", trial)
            if isinstance(base, Failure):
                record["failures"].append([pair, base.message])
                continue
            record["repeated"].append(audit.repeated(base))
            record["reseeded"].append(audit.reseeded(base, 0, fixed_too=False))
            for distance in audit.tightened(base, self._perturb(cell.n, rng)[1][[pair]]):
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
