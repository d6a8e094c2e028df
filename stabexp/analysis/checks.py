"""Which claims apply to one learner at one size, with which constants and on which evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp.adapters import settings
from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import Limits, Measurand, OfPair
from stabexp.analysis.verdicts import Evidence, Row, bounds_of, judge
from stabexp.engine.plan import Cell
from stabexp.engine.trials import Alphas
from stabexp.errors import InputError
from stabexp.theory.claims import THEORY_CONSTANTS, Assertion, Context, MissingConstantError
from stabexp.theory.statements import Situation
from stabexp.theory.versions import plug_in_assertions, stated_assertions

_ALPHAS = ("alpha", "alpha_i", "alpha_rms")


def constants(
    cell: Cell, *, intercept: bool = False, radius: float | None = None
) -> dict[str, Any]:
    """The learner's settings, and B, L, M and R as far as they follow from it and the data."""
    found: dict[str, Any] = settings.recorded(cell.learner.estimator)
    # scikit-learn's `alpha`, for one, is not the α of the theory.
    taken = (*THEORY_CONSTANTS, "n", "delta", "a")
    found = {f"learner_{k}" if k in taken else k: value for k, value in found.items()}
    B, Y = cell.problem.feature_bound, cell.problem.target_bound
    B = cell.norm.kernel.feature_bound(B) if cell.norm.kernel else B
    derived: dict[str, Any] = {"d": cell.problem.d, "B": math.hypot(B, intercept)}
    derived["Y"] = Y = 1.0 if cell.learner.target.classes else Y
    if cell.stated:
        if cell.stated.feature_bound is not None:
            derived["B"] = cell.stated.feature_bound
        elif _unknown_features(cell):
            derived["B"] = math.inf
        derived |= cell.stated.constants
        if cell.stated.alpha is not None:
            derived["R"] = cell.stated.radius
            radius = None if _unknown_features(cell) else cell.stated.radius
    if (loss := cell.scoring.theory) and radius is not None and cell.learner.outputs == 1:
        U = derived["B"] * radius
        derived |= {"L": loss.lipschitz(U, Y), "M": loss.largest(U, Y)}
    elif cell.scoring.largest:
        derived["M"] = cell.scoring.largest
    return found | {k: v for k, v in derived.items() if isinstance(v, str) or math.isfinite(v)}


def _alphas(cell: Cell, per_trial: Sequence[Alphas]) -> dict[str, Any]:
    if cell.stated is None or cell.stated.alpha is None:
        return {}
    if cell.stated._by_position:  # one row a trial in all three, so that a bound can combine them
        found: dict[str, Any] = {k: np.vstack([each[k] for each in per_trial]) for k in _ALPHAS}
    else:
        found = dict.fromkeys(_ALPHAS, cell.stated.alpha)
        found["alpha_i"] = cell.perturbation.k * cell.stated.alpha
    if cell.perturbation._not_a_redraw:
        del found["alpha_i"]
    return found


def rehearse(
    claims: Sequence[Assertion], cells: Sequence[Cell], trials: int, base: dict[str, Any]
) -> None:
    """Call each bound before any work starts, so that a slip in it costs nothing."""
    ones: list[Alphas] = [dict.fromkeys(_ALPHAS, 1.0)] * (trials if claims else 1)
    risks = {"risk": np.full((trials, 1), 0.5), "empirical_risk": np.full((trials, 1), 0.25)}
    known = [risks | constants(cell) | _alphas(cell, ones) | base | {"n": cell.n} for cell in cells]
    names = {*THEORY_CONSTANTS}.union(*known)
    for claim in claims:
        for values in known:
            try:
                bounds_of(claim, Context(values), (trials, 1))
            except MissingConstantError as error:
                if error.name not in names:
                    raise InputError(
                        f"The bound of claim {claim.name!r} uses the unknown name {error.name!r}. "
                        f"The context has: {', '.join(sorted(names))}."
                    ) from None


def _unknown_features(cell: Cell) -> str:
    """Why the data's B cannot turn the stated α into a change of the score, if it cannot."""
    stated = cell.stated
    if stated is None or stated.alpha is None or cell.shape.is_affine or cell.norm.is_linear:
        return ""
    if stated.feature_bound is not None or "B" in stated.constants:
        return ""
    return (
        "the learner is not affine in X, so the data's bound is not that of its features; "
        "state it as Stability(feature_bound=...)"
    )


def _wrong_norm(cell: Cell) -> str:
    """Why the stated α does not bound the measured distances, if it does not."""
    if cell.stated is None:
        return ""
    needs_rkhs = cell.learner.needs_rkhs
    if not (cell.norm.is_linear or cell.shape.is_affine or needs_rkhs):
        return "α is about a space of the learner's own, in which distances cannot be measured"
    if not cell.norm.is_linear or (needs_rkhs and cell.norm.kind != "rkhs"):
        return f"α does not bound this norm; use norm={'rkhs' if needs_rkhs else 2!r}"
    if cell.norm.q < cell.stated.exponent:
        return f"α holds in ℓq only for q ≥ {cell.stated.exponent:g}"
    return ""


class Checker:
    def __init__(self, draws: Draws, quantities: Mapping[str, Measurand], randomised: bool) -> None:
        self.draws, self.cell, self.quantities = draws, draws.cell, quantities
        self.intercept = any(trial.place.has_intercept for trial in draws.trials)
        self.intercept |= self.cell.shape.has_intercept
        self.base = {"n": self.cell.n, "delta": draws.delta, "a": draws.a}
        self.constants = constants(self.cell, intercept=self.intercept) | self.base
        geometry, change = self.cell.geometry, self.cell.perturbation
        self.situation = Situation(
            geometry=replace(geometry, dimension=geometry.dimension + self.intercept),
            delta=draws.delta,
            randomised=randomised,
            replaced=change.k,
            not_a_redraw=change._not_a_redraw,
        )

    def rows(self, claims: Sequence[Assertion]) -> list[Row]:
        cell, rows, context = self.cell, [], self._context(self.draws)
        if cell.stated:
            situation = replace(
                self.situation,
                wrong_norm=_wrong_norm(cell),
                unknown_features=_unknown_features(cell),
            )
            rows = [
                self._both(claim, context) for claim in stated_assertions(cell.stated, situation)
            ]
        if cell.stated is None or cell.stated.alpha is None:
            rows += self._plug_in_rows()
        return rows + [self._both(claim, context) for claim in claims]

    def _context(self, draws: Draws) -> Context:
        risks = {"risk": draws.risk.copy(), "empirical_risk": draws.empirical_risk.copy()}
        alphas = _alphas(self.cell, [trial.alphas for trial in draws.trials])
        for values in (*risks.values(), *alphas.values()):
            if isinstance(values, np.ndarray):  # one bound must not change what the next one sees
                values.flags.writeable = False
        return Context(risks | self.constants | alphas)

    def _plug_in_rows(self) -> list[Row]:
        if np.isnan(self.draws.distance).all():
            return []
        norm, largest = self.cell.norm, float(np.nanmax(self.draws.distance))
        radius = float(self.draws.size.max()) if norm.is_linear else None
        known = constants(self.cell, intercept=self.intercept, radius=radius) | self.base
        usable = set(known)
        if radius is None or self.cell.learner.outputs > 1:  # no score ⟨h, x⟩ in this space
            usable.discard("B")
        if norm.q != 2:
            usable.discard("L")
        claims = plug_in_assertions(largest, self.situation, usable)
        return [self._row(claim, self.draws, Context(known)) for claim in claims]

    def _row(self, claim: Assertion, draws: Draws, context: Context) -> Row:
        quantity, known = self.quantities[claim.quantity], vars(context)
        claim = replace(claim, unmet=claim.unmet or unmeasured(quantity, self.cell, claim.kind))
        if claim.unmet:
            return judge(claim, Evidence(np.empty((0, 1))), context)
        diameter = 2 * known["R"] if "R" in known and not _wrong_norm(self.cell) else math.inf
        if claim.ball and "B" in known:
            # The complexity of the ball with the bound's radius; vacuous where that radius is.
            radius = np.reshape(claim.ball(context), (-1, 1))
            evidence = Evidence(radius * draws.signed_mean)
            if radius.min() > diameter:
                scale = np.min(claim.bound(context)) / radius.min()
                evidence = replace(evidence, trivial=diameter * scale)
            return judge(claim, evidence, context)
        limits = Limits(diameter, known.get("M", math.inf), known.get("L", 0) * known.get("B", 0))
        return judge(claim, quantity.evidence(draws, limits, claim), context) | {
            "remedy": quantity.remedy
        }

    def _both(self, claim: Assertion, context: Context) -> Row:
        """A sure bound must hold for the searched pair too, which is usually far worse."""
        row, records = self._row(claim, self.draws, context), self.draws.records
        on_pairs = claim.kind == "sure" and isinstance(self.quantities[claim.quantity], OfPair)
        if records.witness is None or not on_pairs or "bound" not in row:
            return row
        witness = Draws(replace(records, trials=[records.witness]), self.draws.delta, self.draws.a)
        try:
            searched = self._row(claim, witness, self._context(witness))
        except InputError:  # the bound is written for the drawn trials alone, one number for each
            return row
        if "bound" not in searched:
            return row
        if searched["verdict"] == "violated":
            searched["reason"] = "exceeded by the witness of the worst-case search"
        elif row["verdict"] == "violated" or (
            searched["measured"] * row["bound"] <= row["measured"] * searched["bound"]
        ):
            return row
        return (
            row
            | {k: searched[k] for k in ("bound", "measured", "verdict", "reason")}
            | {"bound_max": max(row["bound_max"], searched["bound"])}
        )


def unmeasured(quantity: Measurand, cell: Cell, kind: str = "mean") -> str:
    """Why a claim of this kind on the quantity cannot be judged, if it cannot."""
    if quantity.needs_redraw and (reason := cell.perturbation._not_a_redraw):
        return f"the {quantity.label} is not measured, since {reason}"
    if quantity.is_expectation and kind != "mean":
        # A single trial gives only a noisy estimate, which may exceed a bound that is true.
        return f"the {quantity.label} is a mean over samples: give the claim kind='mean'"
    return ""
