"""From the outcome of a search to a `Flip` with its remarks, and to the table `flips`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp.adapters.exactness import needs_preprocessing
from stabexp.adapters.learner import Learner
from stabexp.adapters.sandwich import Sandwich
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Flip
from stabexp.analysis.tables import Row, build_table
from stabexp.data.groups import Groups
from stabexp.engine.flip import CONFIRMING_SEEDS, FlipOutcome
from stabexp.errors import Unsupported
from stabexp.theory.flip_bound import fewest_to_flip

_NOTABLE_NOISE = 0.01  # a seed that moves the coefficient by a larger share gets a caution
_EXACT_WITHIN = 1e-6  # of the minimiser; the lower bound says nothing about a looser fit


def lower_bound(
    learner: Learner, sandwich: Sandwich | Unsupported, coefficient: float, groups: Groups
) -> int | Unsupported:
    """How many of the groups it takes at least to flip the sign. `sandwich` is of that term."""
    not_least_squares = Unsupported("it is known only for least squares and Ridge, with one target")
    changing_steps = Unsupported("the steps before the model change with the rows")
    if needs_preprocessing(learner):
        return changing_steps
    objective = learner.objective
    if isinstance(objective, Unsupported) or not objective.loss.is_quadratic:
        return not_least_squares
    if objective.lam and objective.features.has_scaler:
        return changing_steps
    if objective.penalty.l1 or (objective.lam and not objective.sums_losses):
        return not_least_squares
    if isinstance(sandwich, Unsupported):
        return sandwich
    if not (learner.is_exact and sandwich.fit_distance <= _EXACT_WITHIN):
        return Unsupported("the learner’s fit is not the exact solution")

    point = sandwich.point
    roots = np.sqrt(point.curvatures)
    residuals = -point.slopes / np.where(roots > 0, roots, 1)
    Z = (point.examples * roots).T
    return fewest_to_flip(Z, residuals, sandwich.term_directions[:, 0], coefficient, groups.codes)


@dataclass(frozen=True, kw_only=True)
class Search:
    """One finished search. It removed `groups`, each of which is a `unit`: "row" or "group"."""

    term: str
    goal: str
    level: float
    unit: str
    groups: Groups
    rounding: float  # a coefficient up to this size is 0
    outcome: FlipOutcome
    at_least: int | Unsupported

    def to_flip(self, remarks: Remarks) -> Flip:
        """The result. The remarks on the search are also added to `remarks`."""
        outcome = self.outcome
        self._add_remarks(remarks)
        removed = np.array([step.group for step in outcome.steps], dtype=int)
        readings = np.array([outcome.before, *(step.reading for step in outcome.steps)])
        path = {
            "step": np.arange(len(readings)),
            "row": pd.Series([None, *self.groups.names[removed].tolist()], dtype=object),
            "estimate": readings[:, 0],
            "std_error": readings[:, 1],
        }
        has_groups = outcome.is_found and self.unit == "group"
        return Flip(
            term=self.term,
            rows=self.groups.rows_of(removed) if outcome.is_found else None,
            before=outcome.before.estimate,
            after=outcome.after.estimate,
            groups=self.groups.names[removed] if has_groups else None,
            notes=(*remarks.notes, *self._on_count()),
            at_least=None if isinstance(self.at_least, Unsupported) else self.at_least,
            path=pd.DataFrame(path),
            goal=self.goal,
            level=self.level,
            reason=self._obstacle,
            unit=self.unit,
            total=len(self.groups.names),
            cautions=tuple(remarks.cautions),
        )

    @property
    def _obstacle(self) -> str:
        """If no flip was found: why that says nothing for the term. It is empty if it does."""
        outcome = self.outcome
        if outcome.is_found:
            return ""
        if abs(outcome.before.estimate) <= self.rounding:
            return "the coefficient is 0 within rounding, so it has no sign"
        if outcome.failures:
            return _failed_refits(outcome.failures)
        if outcome.barred:
            what = "it" if self.goal == "sign" else "it or its standard error"
            return (
                f"after {len(outcome.steps):,} removals the term rests on {self.unit} "
                f"{self.groups.names[outcome.barred[0]]}, without which the data do not "
                f"determine {what}"
            )
        if abs(outcome.after.estimate) <= self.rounding:  # as when a Lasso drops the term
            return (
                f"after {len(outcome.steps):,} removals the coefficient is 0, and no further "
                f"{self.unit} moves it"
            )
        return ""

    def _add_remarks(self, remarks: Remarks) -> None:
        outcome = self.outcome
        if self._obstacle:
            what = "significance" if self.goal == "significance" else "sign"
            remarks.caution(
                f"The search for a flip of {self.term!r} could not run its course: "
                f"{self._obstacle}. That does not show that its {what} is stable."
            )
        elif outcome.failures:
            remarks.caution(
                f"In the search for a flip of {self.term!r}, {_failed_refits(outcome.failures)}. "
                "Those removals were passed over, and may flip it sooner."
            )
        if outcome.noise > _NOTABLE_NOISE * abs(outcome.before.estimate):
            remarks.caution(
                f"The seed alone moves the coefficient of {self.term!r} by {outcome.noise:.3g}, "
                f"which misleads the search. A flip counts only if it holds for {CONFIRMING_SEEDS} "
                "seeds."
            )
        if not outcome.is_confirmed and not outcome.failures:
            remarks.caution(
                f"The minimiser flips {self.term!r}, but the learner’s own solver stops too early "
                "to show it. Lower its tol to repeat the flip."
            )
        if isinstance(self.at_least, Unsupported):
            remarks.note(
                f"There is no lower bound on the {self.unit}s that flip {self.term!r}: "
                f"{self.at_least.reason}."
            )

    def _on_count(self) -> list[str]:
        count = len(self.outcome.steps)
        if self._obstacle:
            return []
        if not self.outcome.is_found:
            return [
                f"No set of {self.unit}s was found that flips {self.term!r}; the search removed "
                f"{count:,}. That does not prove that there is none."
            ]
        if count in (1, self.at_least):
            return []
        return [
            f"The count of {count:,} is an upper limit on the fewest {self.unit}s that flip "
            f"{self.term!r}: a smaller set may also flip it."
        ]


def _failed_refits(failures: tuple[str, ...]) -> str:
    count = "1 refit" if len(failures) == 1 else f"{len(failures):,} refits"
    return f"{count} failed, the first with {failures[0].rstrip('.')}"


def table(flips: Sequence[Flip]) -> pd.DataFrame:
    """The table `flips`: a line for each removal, or one line for a search that found no flip."""
    return build_table("flips", [_lines(flip) for flip in flips])


def _lines(flip: Flip) -> Row:
    steps = flip.path[1:]
    lines: Row = {
        "term": flip.term,
        "before": flip.before,
        "after": flip.after,
        "searched": len(steps),
        "reason": flip.reason,
        "goal": flip.goal,
        "level": flip.level,
        "at_least": np.nan if flip.at_least is None else flip.at_least,
        "std_error_before": next(iter(flip.path["std_error"]), np.nan),
    }
    if flip.rows is None:
        steps = flip.path.dropna(subset="estimate").tail(1)
    else:
        lines |= {"count": len(steps), "row": [str(name) for name in steps["row"]]}
    return lines | {name: steps[name].to_numpy() for name in ("step", "estimate", "std_error")}
