"""Which claims apply to one learner at one size, with which constants and on which evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp.adapters import settings
from stabexp.analysis.draws import Draws
from stabexp.analysis.quantities import QUANTITIES, Limits
from stabexp.analysis.verdicts import Evidence, bounds_of, judge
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
        derived |= cell.stated.constants
        if cell.stated.alpha is not None:
            derived["R"] = radius = cell.stated.radius
    if (loss := cell.scoring.theory) and radius is not None and cell.learner.outputs == 1:
        U = derived["B"] * radius
        derived |= {"L": loss.lipschitz(U, Y), "M": loss.largest(U, Y)}
    elif cell.scoring.largest:
        derived["M"] = cell.scoring.largest
    return found | {k: v for k, v in derived.items() if isinstance(v, str) or math.isfinite(v)}


def _alphas(cell: Cell, per_trial: Sequence[Alphas]) -> dict[str, Any]:
    if cell.stated is None or cell.stated.alpha is None:
        return {}
    if not cell.stated._by_position:
        return dict.fromkeys(_ALPHAS, cell.stated.alpha)
    # One row a trial in all three, so that a bound can combine them.
    return {name: np.vstack([each[name] for each in per_trial]) for name in _ALPHAS}


def rehearse(
    claims: Sequence[Assertion], cells: Sequence[Cell], trials: int, base: dict[str, Any]
) -> None:
    """Call each bound before any work starts, so that a slip in it costs nothing."""
    ones: list[Alphas] = [dict.fromkeys(_ALPHAS, 1.0)] * (trials if claims else 1)
    known = [constants(cell) | _alphas(cell, ones) | base | {"n": cell.n} for cell in cells]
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


def _wrong_norm(cell: Cell) -> str:
    """Why the stated α does not bound the measured distances, if it does not."""
    if cell.stated is None:
        return ""
    needs_rkhs = cell.learner.needs_rkhs
    if cell.norm.kind == "predictions" or (needs_rkhs and cell.norm.kind != "rkhs"):
        return f"α does not bound this norm; use norm={'rkhs' if needs_rkhs else 2!r}"
    if cell.norm.q < cell.stated.exponent:
        return f"α holds in ℓq only for q ≥ {cell.stated.exponent:g}"
    return ""


class Checker:
    def __init__(self, draws: Draws, randomised: bool) -> None:
        self.draws, self.cell = draws, draws.cell
        self.intercept = any(trial.place.has_intercept for trial in draws.trials)
        self.base = {"n": self.cell.n, "delta": draws.delta, "a": draws.a}
        self.constants = constants(self.cell, intercept=self.intercept) | self.base
        self.context = Context(
            self.constants | _alphas(self.cell, [t.alphas for t in draws.trials])
        )
        geometry = self.cell.geometry
        geometry = replace(geometry, dimension=geometry.dimension + self.intercept)
        self.situation = Situation(geometry=geometry, delta=draws.delta, randomised=randomised)

    def rows(self, claims: Sequence[Assertion]) -> list[dict[str, Any]]:
        cell, rows = self.cell, []
        if cell.stated:
            situation = replace(self.situation, wrong_norm=_wrong_norm(cell))
            for claim in stated_assertions(cell.stated, situation):
                rows.append(self._with_witness(claim, self._row(claim, self.context)))
        if cell.stated is None or cell.stated.alpha is None:
            rows += self._plug_in_rows()
        return rows + [self._row(claim, self.context) for claim in claims]

    def _plug_in_rows(self) -> list[dict[str, Any]]:
        if np.isnan(self.draws.distance).all():
            return []
        norm, largest = self.cell.norm, float(np.nanmax(self.draws.distance))
        radius = float(self.draws.size.max()) if norm.kind != "predictions" else None
        known = constants(self.cell, intercept=self.intercept, radius=radius) | self.base
        usable = set(known)
        if radius is None or self.cell.learner.outputs > 1:  # no score ⟨h, x⟩ in this space
            usable.discard("B")
        if norm.q != 2:
            usable.discard("L")
        claims = plug_in_assertions(largest, self.situation, usable)
        return [self._row(claim, Context(known)) for claim in claims]

    def _limits(self, known: Mapping[str, Any]) -> Limits:
        diameter = 2 * known["R"] if "R" in known and not _wrong_norm(self.cell) else math.inf
        return Limits(diameter, known.get("M", math.inf), known.get("L", 0) * known.get("B", 0))

    def _row(self, claim: Assertion, context: Context) -> dict[str, Any]:
        quantity, limits = QUANTITIES[claim.quantity], self._limits(vars(context))
        if quantity.is_expectation and claim.kind != "mean":
            # A single trial gives only a noisy estimate, which may exceed a bound that is true.
            unmet = f"the {quantity.label} is a mean over samples: give the claim kind='mean'"
            claim = replace(claim, unmet=unmet)
        evidence = quantity.evidence(self.draws, limits)
        if claim.ball and not claim.unmet and hasattr(context, "B"):
            # The complexity of the ball with the bound's radius; vacuous where that radius is.
            radius = np.reshape(claim.ball(context), (-1, 1))
            evidence = Evidence(radius * self.draws.signed_mean)
            if radius.min() > limits.diameter:
                scale = np.min(claim.bound(context)) / radius.min()
                evidence = replace(evidence, trivial=limits.diameter * scale)
        return judge(claim, evidence, context)

    def _with_witness(self, claim: Assertion, row: dict[str, Any]) -> dict[str, Any]:
        """α must hold for the searched pair too, which is usually far worse than any drawn."""
        witness = self.draws.records.witness
        if not (
            witness and (claim.quantity, claim.kind) == ("distance", "sure") and "bound" in row
        ):
            return row
        diameter, error = self._limits(self.constants).diameter, np.nan_to_num(witness.error)
        evidence = Evidence(np.array([[witness.distance]]), float(error), trivial=diameter)
        context = Context(self.constants | _alphas(self.cell, [witness.alphas]))
        searched = judge(claim, evidence, context)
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
