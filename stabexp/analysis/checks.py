"""Which claims apply to one learner at one size, with which constants and on which evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp.analysis.draws import Draws
from stabexp.analysis.verdicts import Evidence, bounds_of, judge
from stabexp.engine.plan import Cell
from stabexp.errors import InputError
from stabexp.learners import settings
from stabexp.theory.claims import (
    THEORY_CONSTANTS,
    Claim,
    Context,
    MissingConstantError,
    Statement,
)
from stabexp.theory.statements import plug_in_statements, stated_statements

# Monte Carlo errors shared by all trials count against a claim only beyond this many of them.
_SIGMAS = 4.0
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
    derived["Y"] = Y = 1.0 if cell.learner.task.classes else Y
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


def _alphas(cell: Cell, per_trial: Mapping[str, Any] | Draws) -> dict[str, Any]:
    if cell.stated is None or cell.stated.alpha is None:
        return {}
    if not cell.stated._by_position:
        return dict.fromkeys(_ALPHAS, cell.stated.alpha)
    # One row a trial in all three, so that a bound can combine them.
    return {name: np.reshape(per_trial[name], (len(per_trial[name]), -1)) for name in _ALPHAS}


def rehearse(
    claims: Sequence[Claim], cells: Sequence[Cell], trials: int, base: dict[str, Any]
) -> None:
    """Call each bound before any work starts, so that a slip in it costs nothing."""
    ones = dict.fromkeys(_ALPHAS, np.ones(trials))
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
    assert cell.stated
    needs_rkhs = bool(cell.learner.known and cell.learner.known.needs_rkhs)
    if cell.norm.kind == "predictions" or (needs_rkhs and cell.norm.kind != "rkhs"):
        return f"α does not bound this norm; use norm={'rkhs' if needs_rkhs else 2!r}"
    if cell.norm.q < cell.stated.exponent:
        return f"α holds in ℓq only for q ≥ {cell.stated.exponent:g}"
    return ""


class Checker:
    def __init__(self, draws: Draws, randomised: bool) -> None:
        self.draws, self.cell, self.randomised = draws, draws.cell, randomised
        self.intercept = bool(draws["intercept"].any())
        self.base = {"n": self.cell.n, "delta": draws.delta, "a": draws.a}
        self.constants = constants(self.cell, intercept=self.intercept) | self.base
        self.context = Context(self.constants | _alphas(self.cell, draws))
        geometry = self.cell.geometry
        self.geometry = replace(geometry, dimension=geometry.dimension + self.intercept)

    def rows(self, claims: Sequence[Claim]) -> list[dict[str, Any]]:
        cell, delta, rows = self.cell, self.draws.delta, []
        if cell.stated:
            for statement in stated_statements(
                cell.stated,
                self.geometry,
                wrong_norm=_wrong_norm(cell),
                randomised=self.randomised,
                delta=delta,
            ):
                rows.append(self._with_witness(statement, self._row(statement, self.context)))
        if cell.stated is None or cell.stated.alpha is None:
            rows += self._plug_in_rows()
        return rows + [self._row(Statement(claim), self.context) for claim in claims]

    def _plug_in_rows(self) -> list[dict[str, Any]]:
        distances = self.draws["distance"]
        if np.isnan(distances).all():
            return []
        radius = float(self.draws["size"].max()) if self.cell.norm.kind != "predictions" else None
        known = constants(self.cell, intercept=self.intercept, radius=radius) | self.base
        statements = plug_in_statements(
            float(np.nanmax(distances)),
            self.geometry,
            randomised=self.randomised,
            delta=self.draws.delta,
            has_feature_bound="B" in known and self.cell.learner.outputs == 1,
            has_lipschitz_loss="L" in known and "M" in known,
        )
        return [self._row(statement, Context(known)) for statement in statements]

    def _row(self, statement: Statement, context: Context) -> dict[str, Any]:
        evidence = self._evidence(statement.claim.quantity, vars(context))
        if statement.ball and not statement.unmet and hasattr(context, "B"):
            # The complexity of the ball with the bound's radius; vacuous where that radius is.
            radius = np.reshape(statement.ball(context), (-1, 1))
            evidence = Evidence(radius * self.draws["signed_mean"][:, None])
            trivial = self._evidence("deviation", vars(context)).trivial
            if radius.min() > trivial:
                scale = np.min(statement.claim.bound(context)) / radius.min()
                evidence = replace(evidence, trivial=trivial * scale)
        return judge(statement, evidence, context)

    def _evidence(self, quantity: str, known: Mapping[str, Any]) -> Evidence:
        draws, values = self.draws, self.draws.values(quantity)
        M = known.get("M", math.inf)
        diameter = 2 * known["R"] if "R" in known and not _wrong_norm(self.cell) else math.inf
        solver = np.nan_to_num(draws["error"]) + 1e-13 * draws["size"][:, None]
        own_solver = np.nan_to_num(draws["fit_error"])[:, None]
        if quantity == "distance":
            return Evidence(values, solver, trivial=diameter)
        if quantity in ("deviation", "rademacher"):
            errors = _SIGMAS * draws.centre_error + 2 * own_solver + 1e-13 * draws["size"][:, None]
            if quantity == "deviation":
                return Evidence(values, errors, trivial=diameter)
            # The measured radius is one estimate for all trials, so its lower limit is judged.
            doubt = draws.radius.value - np.nan_to_num(draws.radius.low) + errors
            return Evidence(values, doubt * draws["signed_mean"][:, None])
        slope, rounding = known.get("L", 0) * known.get("B", 0), 1e-12 * np.abs(draws["risk"]).max()
        if quantity == "loss_change":
            return Evidence(values, slope * solver + rounding, trivial=M)
        if quantity == "paired_gap":
            return Evidence(values, slope * solver + rounding, -M, M)
        weight = 1.0 if quantity == "gap" else draws.a / (draws.a - 1)
        errors = _SIGMAS * draws["risk_error"][:, None] + (1 + weight) * slope * own_solver
        return Evidence(values, errors + rounding, -weight * M, M)

    def _with_witness(self, statement: Statement, row: dict[str, Any]) -> dict[str, Any]:
        """α must hold for the searched pair too, which is usually far worse than any drawn."""
        witness, claim = self.draws.records.witness, statement.claim
        if (
            witness is None
            or (claim.quantity, claim.kind) != ("distance", "sure")
            or "bound" not in row
        ):
            return row
        own = {name: np.reshape(witness.get(name, np.nan), 1) for name in _ALPHAS}
        evidence = replace(
            self._evidence("distance", self.constants),
            values=np.array([[witness["distance"]]]),
            errors=float(np.nan_to_num(witness["error"])),
        )
        searched = judge(statement, evidence, Context(self.constants | _alphas(self.cell, own)))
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
