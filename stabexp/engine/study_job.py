"""The steps of work in a study. Each is a pure function of the job, a cell and a number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Batch
from stabexp.data.changes import Changes
from stabexp.engine import audit, risks, statistics
from stabexp.engine.audit import Audit
from stabexp.engine.fitted import Comparison, FittedSample, fit_sample
from stabexp.engine.pairs import Fault, Neighbourhood, PairFunction, Risks
from stabexp.engine.plan import Cell
from stabexp.engine.population_fit import estimation_error
from stabexp.engine.risks import TRIALS_PER_BLOCK, RiskEstimates
from stabexp.engine.search import search
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.statistics import Statistic
from stabexp.engine.trajectory import Trajectory, empirical_risks, from_passes, from_paths
from stabexp.engine.trials import BASE_FIT, Alphas, PilotGroup, Place, Trial
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import on_ladder
from stabexp.norms.space import Centre, Space

PILOT_GROUPS = 10  # the jackknife leaves out one group at a time
_PILOT_FITS = 100
# An RKHS centre keeps the support vectors of every pilot fit, so each costs time in each trial.
_PILOT_FITS_IN_RKHS = 20

_RADEMACHER_VECTORS = 4  # for each trial
_MOST_COORDINATES = 512  # a trial keeps its coefficients only if there are at most this many


class TrialInput(NamedTuple):
    cell_index: int
    pilot: list[PilotGroup]  # the groups in which some fit worked


class RiskInput(NamedTuple):
    cell_index: int
    coef: Array  # a row for each trial whose risk was deferred


class AuditedPair(NamedTuple):
    trial: int
    pair: int
    distance: float  # as the trial measured it


class AuditInput(NamedTuple):
    cell_index: int
    pairs: list[AuditedPair]


@dataclass
class StudyJob:
    """All that a worker needs to run any part of a study.

    The methods that end in `_step` are the steps of a `Work`. Each takes the number of a work
    unit and an input, and returns that unit's record. The input holds the index of a cell, and
    what the step needs from the phases before it.
    """

    cells: list[Cell]
    quantities: Mapping[str, PairFunction]
    pairs: int  # in each trial
    pilot_fits: int | None  # None for the default
    search_budget: int
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    # Caches by the index of the cell. A copy made with `replace` starts with empty ones.
    _spaces: dict[int, Space] = field(default_factory=dict, init=False)
    _centres: dict[int, Centre] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spaces": {}, "_centres": {}}

    def pilot_size(self, cell: Cell) -> int:
        if self.pilot_fits is not None:
            return self.pilot_fits
        return _PILOT_FITS_IN_RKHS if cell.norm.kind == "rkhs" else _PILOT_FITS

    def pilot_step(self, group: int, cell_index: int) -> PilotGroup:
        """Fit and add up one group of the pilot's samples."""
        points = []
        failures = {}
        for number in range(group, self.pilot_size(self.cells[cell_index]), PILOT_GROUPS):
            base, _ = self._draw_and_fit(cell_index, "pilot", number)
            if isinstance(base, Failure):
                failures[number] = base.message
            else:
                points.append(base.point)
        total = self._space(cell_index).total(points) if points else {}
        return PilotGroup(total, len(points), failures=failures)

    def trial_step(self, number: int, trial_input: TrialInput) -> Record:
        """Draw a sample and its neighbours, and measure every quantity. Usually gives a `Trial`."""
        cell_index, pilot = trial_input
        cell = self.cells[cell_index]
        base, rng = self._draw_and_fit(cell_index, "trial", number)
        if isinstance(base, Failure):
            return Record(failures={BASE_FIT: base.message})
        signs, changes = self._draw_signs_and_changes(cell, rng)
        undrawn = cell.source.undrawn(cell.n, "trial", cell.n, number)
        around = base.attempt(partial(Neighbourhood, cell, base, changes, undrawn, may_defer=True))
        if isinstance(around, Failure):
            return Record(failures={BASE_FIT: around.message})

        centre = self._centre(cell_index, base.space, pilot)
        with on_ladder(cell.name):
            # One batch serves both the distances and the trajectory.
            batch = base.batch(changes) if cell.learner.snapshots else None
            compared, values = around.compare(self.quantities, batch)
            place = _place(base, centre, signs)
            place.estimation_error = estimation_error(cell, base, place.size)
            trajectory = _trajectory(around, batch, undrawn) if cell.learner.snapshots else None
        # The 0/1 loss cannot tell models apart if an outcome is rare.
        if cell.scoring.name == "zero_one" or cell.source.sampled_table is not None:
            base.attempt(partial(around.record_brier, undrawn))
        watched = base.attempt(partial(around.watch, undrawn))
        return Trial(
            rows=changes.at[:, 0],
            compared=compared,
            values=values,
            faults=around.faults,
            risks=around.risks,
            place=place,
            alphas=_alphas(cell, base, changes),
            trajectory=trajectory,
            watched=None if isinstance(watched, Failure) else watched,
            statistics=statistics.evaluate(self.statistics, base, around.faults),
            failures=compared.failures,
        )

    def risk_step(self, block: int, risk_input: RiskInput) -> RiskEstimates:
        """Compute the deferred risks of one block of trials."""
        start = block * TRIALS_PER_BLOCK
        coef = risk_input.coef[start : start + TRIALS_PER_BLOCK]
        return risks.from_coefficients(self.cells[risk_input.cell_index], coef)

    def audit_step(self, _: int, audit_input: AuditInput) -> Audit:
        """Draw a few pairs again, and refit them with the same seed, another, and a lower `tol`."""
        cell = self.cells[audit_input.cell_index]
        record = Audit()
        if not cell.learner.can_vary:
            return record
        for trial, pair, distance in audit_input.pairs:
            base, rng = self._draw_and_fit(audit_input.cell_index, "trial", trial)
            if isinstance(base, Failure):
                record.failures[trial] = base.message
                continue
            with on_ladder(cell.name):
                record.repeated.append(audit.repeated(base))
                record.reseeded.append(audit.reseeded(base, 0, fixed_too=False))
                if cell.perturbation._rows_removed:  # a removal moves the later rows up
                    record.reordered.append(audit.reordered(base, 0))
                _signs, changes = self._draw_signs_and_changes(cell, rng)
                tightened = audit.tightened(base, changes[[pair]])
            record.tightened += tightened
            record.untightened += [distance] * len(tightened)
        return record

    def search_step(self, _: int, cell_index: int) -> Trial:
        """Search for the worst pair. It is measured as a trial, to test every sure claim on it."""
        cell = self.cells[cell_index]
        with on_ladder(cell.name):
            space = self._space(cell_index)
            worst = search(cell.learner, space, cell.source, cell.n, self.search_budget)
            around = worst.base.attempt(partial(Neighbourhood, cell, worst.base, worst.change))
            if isinstance(around, Failure):  # an extreme sample may lack a class
                sample_risks = Risks()
                values = {
                    name: quantity.blank_values(1) for name, quantity in self.quantities.items()
                }
            else:
                sample_risks = around.risks
                _comparison, values = around.compare(self.quantities)
            place = _place(worst.base, None, np.ones((1, cell.n)))
        compared = Comparison(
            distance=np.array([worst.distance]),
            error=np.array([worst.error]),
            n_iter=np.array([math.nan]),
            parts={},
        )
        return Trial(
            rows=worst.change.at[:, 0],
            compared=compared,
            values=values,
            faults=[],
            risks=sample_risks,
            place=place,
            alphas=_alphas(cell, worst.base, worst.change),
            statistics=statistics.evaluate(self.statistics, worst.base, faults=[]),
        )

    def _space(self, cell_index: int) -> Space:
        if cell_index not in self._spaces:
            # Only one is kept at a time, since each holds its evaluation points.
            self._spaces = {cell_index: self.cells[cell_index].space()}
            self._centres = {}
        return self._spaces[cell_index]

    def _centre(self, cell_index: int, space: Space, pilot: list[PilotGroup]) -> Centre | None:
        """The pilot's estimate of E h_S. The jackknife needs two groups, so fewer give None."""
        if len(pilot) > 1 and cell_index not in self._centres:
            totals = [group.total for group in pilot]
            counts = np.array([group.count for group in pilot])
            self._centres[cell_index] = space.centre(totals, counts)
        return self._centres.get(cell_index)

    def _draw_and_fit(
        self, cell_index: int, purpose: str, number: int
    ) -> tuple[FittedSample | Failure, np.random.Generator]:
        """The fit on a sample, and the sample's stream, from which its changes come next."""
        cell = self.cells[cell_index]
        rng = stream(cell.source.seed, purpose, cell.n, number)
        seed = fit_seed(cell.source.seed, purpose, cell.n, number)
        with on_ladder(cell.name):
            X, y = cell.source.draw(cell.n, rng)
            return fit_sample(cell.learner, self._space(cell_index), X, y, seed), rng

    def _draw_signs_and_changes(
        self, cell: Cell, rng: np.random.Generator
    ) -> tuple[Array, Changes]:
        """Rademacher signs of the shape (vectors, n), and the changes to the sample.

        The signs are drawn first, so that the number of pairs has no effect on them.
        """
        count = _RADEMACHER_VECTORS * cell.n
        random_bytes = np.frombuffer(rng.bytes(count // 8 + 1), np.uint8)
        bits = np.unpackbits(random_bytes)[:count]
        signs = bits.reshape(_RADEMACHER_VECTORS, cell.n) * 2.0 - 1
        changes = cell.perturbation._draw(cell.n, self.pairs, cell.source.draw, rng)
        return signs, changes


def _place(base: FittedSample, centre: Centre | None, signs: Array) -> Place:
    space = base.space
    has_intercept = space.has_intercept(base.point)
    coordinates = None
    if centre is None:
        deviations = np.full(2, np.nan)
        view = np.full(2, np.nan)
        centre_shifts = np.full(2, np.nan)
    else:
        deviations, view = centre.locate(base.point)
        centre_shifts = centre.shifts
        has_few_coordinates = isinstance(space, CoefficientSpace) and (
            space.width <= _MOST_COORDINATES
        )
        if has_few_coordinates and centre.frame is not None:
            coordinates = np.vstack([base.point, centre.frame])
    return Place(
        deviations=deviations,
        view=view,
        centre_shifts=centre_shifts,
        signed_mean=space.rademacher_sum(base.X, signs, has_intercept) / len(base.y),
        size=space.size(base.point),
        has_intercept=has_intercept,
        error=base.error,
        n_iter=settings.iteration_count(base.fit.model),
        coordinates=coordinates,
    )


def _trajectory(around: Neighbourhood, batch: Batch | None, undrawn: Array | None) -> Trajectory:
    """The trial's distances along the training. A twin that fails is a fault, not a failure."""
    cell = around.cell
    base = around.base
    if batch and batch.paths:
        trajectory = from_paths(base, around.changes, batch.paths, cell.problem)
        trajectory.shared["empirical_risk"] = empirical_risks(base, batch.paths, cell.scoring)
        return trajectory
    samples = {
        "held_out_risk": cell.source.unseen(cell.n, undrawn),
        "empirical_risk": (base.X, base.y),
    }

    def risks_of(fit: Fits) -> dict[str, float]:
        mean_losses = {}
        for name, (X, y) in samples.items():
            if len(y):  # a sample may hold every row of a small table
                mean_losses[name] = cell.scoring.losses(fit, X, y).mean()
        return mean_losses

    trajectory = from_passes(base, around.changes, risks_of)
    for pair, message in trajectory.failures.items():
        around.faults.append(Fault("trajectory", pair, message))
    return replace(trajectory, failures={})


def _alphas(cell: Cell, base: FittedSample, changes: Changes) -> Alphas:
    """An α that depends on the position may depend on the seed too, so it is asked for again."""
    if cell.stated is None or not cell.stated._has_alpha_per_position:
        return {}
    stated = cell.learner.stability(cell.problem, base.seed)
    stated_alpha = np.asarray(stated.alpha if stated else np.nan, float)
    alpha = np.broadcast_to(stated_alpha, cell.n)
    return {
        "alpha_i": alpha[changes.at].sum(axis=1),
        "alpha": float(alpha.max()),
        "alpha_rms": float(np.sqrt(np.mean(alpha**2))),
    }
