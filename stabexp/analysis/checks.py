"""Decides which claims apply to one learner at one size, with which evidence."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import local_bounds
from stabexp.analysis.constants import ALPHA_NAMES, known_constants, unknown_features, unknown_loss
from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import Limits, Measurand, OfPair
from stabexp.analysis.tables import Row
from stabexp.analysis.verdicts import Evidence, evaluate_bound, judge
from stabexp.engine.plan import Cell
from stabexp.engine.trials import Alphas
from stabexp.errors import InputError, Unsupported
from stabexp.theory.claims import THEORY_CONSTANTS, Assertion, Context, MissingConstantError
from stabexp.theory.statements import Situation
from stabexp.theory.versions import plug_in_assertions, stated_assertions


def _alphas(cell: Cell, trial_alphas: Sequence[Alphas]) -> Alphas:
    """The three forms of the stated α that a `Context` holds, or none if no α is stated."""
    if cell.stated is None or cell.stated.alpha is None:
        return {}
    alphas: Alphas = {}
    if cell.stated._has_alpha_per_position:
        # All three get one row for each trial, so that a bound can combine them.
        for name in ALPHA_NAMES:
            alphas[name] = np.vstack([of_trial[name] for of_trial in trial_alphas])
    else:
        alphas = dict.fromkeys(ALPHA_NAMES, cell.stated.alpha)
        alphas["alpha_i"] = cell.perturbation.k * cell.stated.alpha
    if cell.perturbation._not_a_redraw:
        del alphas["alpha_i"]
    return alphas


def try_bounds(
    claims: Sequence[Assertion],
    statistics: Collection[str],
    cells: Sequence[Cell],
    trials: int,
    base: dict[str, float],
) -> None:
    """Call each bound on made-up values before any work starts, so that a mistake shows at once.

    `base` holds the study's `delta` and `a`.
    """
    unit_alphas: Alphas = dict.fromkeys(ALPHA_NAMES, 1.0)
    trial_alphas = [unit_alphas] * (trials if claims else 1)
    risks = {"risk": np.full((trials, 1), 0.5), "empirical_risk": np.full((trials, 1), 0.25)}
    contexts = [
        risks | known_constants(cell) | _alphas(cell, trial_alphas) | base | {"n": cell.n}
        for cell in cells
    ]
    valid_names = set(THEORY_CONSTANTS).union(*contexts)
    for name in statistics:
        if name in valid_names:
            raise InputError(f"{name!r} already names a value in a claim's context. Rename yours.")
    valid_names.update(statistics)
    for values in contexts:
        values.update(dict.fromkeys(statistics, np.full((trials, 1), 0.5)))
    for claim in claims:
        for values in contexts:
            try:
                evaluate_bound(claim, Context(values), (trials, 1))
            except MissingConstantError as error:
                if error.name not in valid_names:
                    raise InputError(
                        f"The bound of claim {claim.name!r} uses the unknown name {error.name!r}. "
                        f"The context has: {', '.join(sorted(valid_names))}."
                    ) from None


def unmeasurable(quantity: Measurand, cell: Cell, kind: str = "mean") -> Unsupported | None:
    """Why a claim of this kind on the quantity cannot be judged, or None if it can."""
    obstacle = quantity.obstacle(cell)
    if obstacle:
        return obstacle
    if quantity.is_expectation and kind != "mean":
        # A single trial gives only a noisy estimate, which may exceed a bound that is true.
        return Unsupported(
            f"the {quantity.label} is a mean over samples: give the claim kind='mean'"
        )
    return None


def _wrong_norm(cell: Cell) -> Unsupported | None:
    """Why the stated α does not bound the measured distances, or None if it does."""
    if cell.stated is None:
        return None
    needs_rkhs = cell.learner.needs_rkhs
    if not (cell.norm.is_linear or cell.shape.is_affine or needs_rkhs):
        return Unsupported(
            "α is about a space of the learner's own, in which distances cannot be measured"
        )
    if not cell.norm.is_linear or (needs_rkhs and cell.norm.kind != "rkhs"):
        right_norm = "rkhs" if needs_rkhs else 2
        return Unsupported(f"α does not bound this norm; use norm={right_norm!r}")
    if cell.norm.q < cell.stated.exponent:
        return Unsupported(f"α holds in ℓq only for q ≥ {cell.stated.exponent:g}")
    return None


class Checker:
    """Makes the rows of the table `checks` for one learner at one size."""

    def __init__(self, draws: Draws, quantities: Mapping[str, Measurand], randomised: bool) -> None:
        cell = draws.cell
        self.draws = draws
        self.cell = cell
        self.quantities = quantities
        self.has_intercept = cell.shape.has_intercept or any(
            trial.place.has_intercept for trial in draws.trials
        )
        self.constants = self._constants(radius=None)
        geometry = cell.geometry
        if self.has_intercept:
            geometry = replace(geometry, dimension=geometry.dimension + 1)
        self.situation = Situation(
            geometry=geometry,
            delta=draws.delta,
            randomised=randomised,
            replaced=cell.perturbation.k,
            not_a_redraw=cell.perturbation._not_a_redraw,
            unknown_loss=unknown_loss(cell),
        )

    def rows(self, user_claims: Sequence[Assertion]) -> list[Row]:
        """The checks of the theory's statements, and then those of the user's claims."""
        context = self._context(self.draws)
        stated = self.cell.stated
        rows: list[Row] = []
        if stated:
            situation = replace(
                self.situation,
                wrong_norm=_wrong_norm(self.cell),
                unknown_features=unknown_features(self.cell),
            )
            for claim in stated_assertions(stated, situation):
                rows.append(self._check_with_witness(claim, context))
        if stated is None or stated.alpha is None:
            rows += self._plug_in_rows()
        if local_bounds.are_listed(self.cell):
            rows += self._local_rows(context)
        return rows + [self._check_with_witness(claim, context) for claim in user_claims]

    def _constants(self, radius: float | None) -> dict[str, Any]:
        constants = known_constants(self.cell, has_intercept=self.has_intercept, radius=radius)
        return constants | {"n": self.cell.n, "delta": self.draws.delta, "a": self.draws.a}

    def _context(self, draws: Draws) -> Context:
        of_fits = {"risk": draws.risk.copy(), "empirical_risk": draws.empirical_risk.copy()}
        of_fits |= draws.statistics()
        alphas = _alphas(self.cell, [trial.alphas for trial in draws.trials])
        for values in (*of_fits.values(), *alphas.values()):
            if isinstance(values, np.ndarray):  # one bound must not change what the next one sees
                values.flags.writeable = False
        return Context(of_fits | self.constants | alphas)

    def _plug_in_rows(self) -> list[Row]:
        """The statements with the largest measured distance in the place of an unknown α."""
        if not self.draws.has_distances:
            return []
        norm = self.cell.norm
        radius = float(self.draws.fit_norm.max()) if norm.is_linear else None
        constants = self._constants(radius)
        usable_names = set(constants)
        if radius is None or self.cell.learner.outputs > 1:  # no score ⟨h, x⟩ in this space
            usable_names.discard("B")
        if norm.q != 2:
            usable_names.discard("L")
        largest_distance = float(np.nanmax(self.draws.distance)) if self.draws.has_moved else 0.0
        claims = plug_in_assertions(largest_distance, self.situation, usable_names)
        return [self._check(claim, self.draws, Context(constants)) for claim in claims]

    def _local_rows(self, context: Context) -> list[Row]:
        """The statements that use the distribution."""
        claims, values = local_bounds.assertions(self.draws, self.situation)
        with_minimum = Context(vars(context) | values)
        return [self._check(claim, self.draws, with_minimum) for claim in claims]

    def _check(self, claim: Assertion, draws: Draws, context: Context) -> Row:
        quantity = self.quantities[claim.quantity]
        if not claim.unmet:
            claim = replace(claim, unmet=unmeasurable(quantity, self.cell, claim.kind))
        if claim.unmet:
            return judge(claim, Evidence(np.empty((0, 1))), context)

        constants = vars(context)
        limits = self._limits(constants)
        if claim.ball and "B" in constants:
            radius = np.reshape(claim.ball(context), (-1, 1))
            evidence = _ball_evidence(claim, context, radius, draws, limits)
            remedy = "trials"  # this ball's radius does not depend on the pilot
        else:
            evidence = quantity.evidence(draws, limits, claim)
            remedy = quantity.remedy
        evidence = replace(evidence, has_failed_fits=draws.has_failed_fits)
        return judge(claim, evidence, context) | {"remedy": remedy}

    def _limits(self, constants: Mapping[str, Any]) -> Limits:
        has_radius = "R" in constants and not _wrong_norm(self.cell)
        return Limits(
            diameter=2 * constants["R"] if has_radius else math.inf,
            M=constants.get("M", math.inf),
            lipschitz=constants.get("L", 0) * constants.get("B", 0),
        )

    def _check_with_witness(self, claim: Assertion, context: Context) -> Row:
        """Check a claim on the trials, and a sure one on the worst-case search's pair too.

        That pair, the witness, is usually far worse than any that was drawn.
        """
        row = self._check(claim, self.draws, context)
        records = self.draws.records
        is_on_pairs = isinstance(self.quantities[claim.quantity], OfPair)
        if records.witness is None or claim.kind != "sure" or not is_on_pairs or "bound" not in row:
            return row
        witness = Draws(replace(records, trials=[records.witness]), self.draws.delta, self.draws.a)
        try:
            witness_row = self._check(claim, witness, self._context(witness))
        except InputError:  # the bound is written for the drawn trials alone, one number for each
            return row
        if "bound" not in witness_row:
            return row
        return _worse_check(row, witness_row)


def _ball_evidence(
    claim: Assertion, context: Context, radius: Array, draws: Draws, limits: Limits
) -> Evidence:
    """The complexity of the ball with the bound's radius. It is vacuous where that radius is."""
    evidence = Evidence(radius * draws.signed_mean)
    if radius.min() > limits.diameter:
        bound_per_radius = np.min(claim.bound(context)) / radius.min()
        return replace(evidence, trivial_bound=limits.diameter * bound_per_radius)
    return evidence


def _worse_check(row: Row, witness_row: Row) -> Row:
    """The row of the drawn trials, with the witness's numbers if those are worse."""
    # The ratios of measurement to bound are compared without dividing, since a bound may be 0.
    drawn_is_closer = (
        witness_row["measured"] * row["bound"] <= row["measured"] * witness_row["bound"]
    )
    if witness_row["verdict"] == "violated":
        reason = "exceeded by the witness of the worst-case search"
    elif row["verdict"] == "violated" or drawn_is_closer:
        return row
    else:
        reason = witness_row["reason"]
    return row | {
        "bound": witness_row["bound"],
        "measured": witness_row["measured"],
        "verdict": witness_row["verdict"],
        "reason": reason,
        "bound_max": max(row["bound_max"], witness_row["bound"]),
    }
