"""The steps of a study. Each is a pure function of the job, a cell and a number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Batch
from stabexp.data.changes import Changes
from stabexp.engine import audit, trajectory
from stabexp.engine.audit import Audit
from stabexp.engine.fitted import Comparison, FittedSample, fit_sample
from stabexp.engine.pairs import Fault, Neighbourhood, PairFunction, Risks, Watched
from stabexp.engine.plan import Cell
from stabexp.engine.risks import BLOCK, OnTest, of_coefficients
from stabexp.engine.search import search
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.trajectory import Trajectory
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import on_ladder
from stabexp.norms.space import Centre, Packed, Space

GROUPS = 10  # of the pilot, for the jackknife
OWN_FIT = -1  # among a trial's failures: the fit on S itself
_SIGNS = 4  # Rademacher vectors a trial
Alphas = dict[str, Array | float]  # the forms of an α that depends on the position


@dataclass
class PilotGroup(Record):
    total: Packed
    count: int


@dataclass
class Place(Record):
    """Where h_S lies in its space. `deviations` and `centre_shifts` are as in `Centre`."""

    deviations: Array
    view: Array
    centre_shifts: Array
    signed_mean: float
    size: float
    has_intercept: bool
    error: float
    n_iter: float
    # The coefficients, then `Centre.frame`, where a forecast ellipsoid can be drawn among them.
    coordinates: Array | None = None


@dataclass
class Trial(Record):
    """One whose own fit failed is a plain `Record` instead."""

    rows: Array  # the first changed position of each pair
    compared: Comparison
    values: dict[str, Array]
    faults: list[Fault]
    risks: Risks
    place: Place
    alphas: Alphas
    trajectory: Trajectory | None = None
    watched: Watched | None = None


@dataclass
class StudyJob:
    """A step is given the place of its cell, and what it needs from the steps before it."""

    cells: list[Cell]
    quantities: Mapping[str, PairFunction]
    pairs: int
    pilot_fits: int | None
    budget: int
    _spaces: dict[int, Space] = field(default_factory=dict)
    _centres: dict[int, Centre] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spaces": {}, "_centres": {}}

    def pilot_size(self, cell: Cell) -> int:
        # An RKHS centre keeps the support vectors of every pilot fit, so each costs in each trial.
        return self.pilot_fits or (20 if cell.norm.kind == "rkhs" else 100)

    def pilot(self, group: int, c: int) -> PilotGroup:
        points, failures = [], {}
        for index in range(group, self.pilot_size(self.cells[c]), GROUPS):
            base, _ = self._fit(c, "pilot", index)
            if isinstance(base, Failure):
                failures[index] = base.message
            else:
                points.append(base.point)
        total = self._space(c).total(points) if points else {}
        return PilotGroup(total, len(points), failures=failures)

    def trial(self, number: int, given: tuple[int, list[PilotGroup]]) -> Record:
        c, pilot = given
        cell, (base, rng) = self.cells[c], self._fit(c, "trial", number)
        if isinstance(base, Failure):
            return Record(failures={OWN_FIT: base.message})
        signs, changes = self._perturb(cell, rng)
        undrawn = cell.source.undrawn(cell.n, "trial", cell.n, number)
        around = base.attempt(partial(Neighbourhood, cell, base, changes, undrawn, may_wait=True))
        if isinstance(around, Failure):
            return Record(failures={OWN_FIT: around.message})
        if len(pilot) > 1 and c not in self._centres:
            counts = np.array([group.count for group in pilot])
            self._centres[c] = base.space.centre([group.total for group in pilot], counts)
        with on_ladder(cell.name):
            batch = base.batch(changes) if cell.learner.snapshots else None
            compared, values = around.compare(self.quantities, batch)
            place = _place(base, self._centres.get(c), signs)
            along = _follow(around, batch, undrawn) if cell.learner.snapshots else None
        watched = base.attempt(partial(around.watch, undrawn))
        alphas, failures = _alphas(cell, base, changes), compared.failures
        return Trial(
            changes.at[:, 0],
            compared,
            values,
            around.faults,
            around.risks,
            place,
            alphas,
            along,
            None if isinstance(watched, Failure) else watched,
            failures=failures,
        )

    def risks(self, block: int, given: tuple[int, Array]) -> OnTest:
        c, coef = given
        return of_coefficients(self.cells[c], coef[block * BLOCK : (block + 1) * BLOCK])

    def audit(self, _: int, given: tuple[int, list[tuple[int, int, float]]]) -> Audit:
        (c, picks), found = given, Audit()
        cell = self.cells[c]
        for trial, pair, distance in picks if cell.learner.can_vary else ():
            base, rng = self._fit(c, "trial", trial)
            if isinstance(base, Failure):
                found.failures[trial] = base.message
                continue
            with on_ladder(cell.name):
                found.repeated.append(audit.repeated(base))
                found.reseeded.append(audit.reseeded(base, 0, fixed_too=False))
                if cell.perturbation._rows_lost:  # the later rows move up
                    found.reordered.append(audit.reordered(base, 0))
                tightened = audit.tightened(base, self._perturb(cell, rng)[1][[pair]])
            found.tightened += tightened
            found.loose += [distance for _ in tightened]
        return found

    def search(self, _: int, c: int) -> Trial:
        """The witness, measured as a trial, so that every sure claim on a pair can meet it."""
        cell = self.cells[c]
        with on_ladder(cell.name):
            found = search(cell.learner, self._space(c), cell.source, cell.n, self.budget)
            base, change = found.base, found.change
            values = {name: np.full((1, q.columns), np.nan) for name, q in self.quantities.items()}
            risks = Risks()
            around = base.attempt(partial(Neighbourhood, cell, base, change))
            if not isinstance(around, Failure):  # an extreme sample may lack a class
                risks, values = around.risks, around.compare(self.quantities)[1]
            place = _place(base, None, np.ones((1, cell.n)))
        distance, error, n_iter = np.array([[found.distance], [found.error], [math.nan]])
        compared, alphas = Comparison(distance, error, n_iter, {}), _alphas(cell, base, change)
        return Trial(change.at[:, 0], compared, values, [], risks, place, alphas)

    def _space(self, c: int) -> Space:
        if c not in self._spaces:  # one at a time, since each holds its points
            self._spaces, self._centres = {c: self.cells[c].space()}, {}
        return self._spaces[c]

    def _fit(self, c: int, purpose: str, index: int) -> tuple[FittedSample | Failure, Any]:
        """The fit on a sample, and the sample's stream, from which its changes come next."""
        cell = self.cells[c]
        key = (cell.source.seed, purpose, cell.n, index)
        rng = stream(*key)
        with on_ladder(cell.name):
            sample = cell.source.draw(cell.n, rng)
            return fit_sample(cell.learner, self._space(c), *sample, fit_seed(*key)), rng

    def _perturb(self, cell: Cell, rng: np.random.Generator) -> tuple[Array, Changes]:
        """Rademacher signs, then the changes, so that `pairs` has no effect on the signs."""
        bits = np.unpackbits(np.frombuffer(rng.bytes(_SIGNS * cell.n // 8 + 1), np.uint8))
        signs = bits[: _SIGNS * cell.n].reshape(_SIGNS, cell.n) * 2.0 - 1
        return signs, cell.perturbation._draw(cell.n, self.pairs, cell.source.draw, rng)


def _place(base: FittedSample, centre: Centre | None, signs: Array) -> Place:
    intercept = base.space.has_intercept(base.point)
    deviations, view = centre.locate(base.point) if centre else np.full((2, 2), np.nan)
    frame = centre.frame if centre and isinstance(base.space, CoefficientSpace) else None
    coordinates = (
        None if frame is None or base.space.width > 512 else np.vstack([base.point, frame])
    )
    return Place(
        deviations,
        view,
        centre_shifts=centre.shifts if centre else np.full(2, np.nan),
        signed_mean=base.space.signed_sum(base.X, signs, intercept) / len(base.y),
        size=base.space.size(base.point),
        has_intercept=intercept,
        error=base.error,
        n_iter=settings.iterations(base.fit.model),
        coordinates=coordinates,
    )


def _follow(around: Neighbourhood, batch: Batch | None, undrawn: Array | None) -> Trajectory:
    cell, base = around.cell, around.base
    if batch and batch.paths:
        return trajectory.of_paths(base, around.changes, batch.paths, cell.problem)
    scored = {
        "held_out_risk": cell.source.unseen(cell.n, undrawn),
        "empirical_risk": (base.X, base.y),
    }

    def score(fit: Fits) -> dict[str, float]:
        return {k: cell.scoring.losses(fit, *at).mean() for k, at in scored.items() if len(at[1])}

    found = trajectory.of_passes(base, around.changes, score)
    around.faults += [Fault("trajectory", j, why) for j, why in found.failures.items()]
    return replace(found, failures={})


def _alphas(cell: Cell, base: FittedSample, changes: Changes) -> Alphas:
    """An α that depends on the position may depend on the seed too, so it is asked for again."""
    if cell.stated is None or not cell.stated._by_position:
        return {}
    stated = cell.learner.stability(cell.problem, base.seed)
    alpha = np.broadcast_to(np.asarray(stated.alpha if stated else np.nan, float), cell.n)
    rms = float(np.sqrt(np.mean(alpha**2)))
    return {"alpha_i": alpha[changes.at].sum(axis=1), "alpha": float(alpha.max()), "alpha_rms": rms}
