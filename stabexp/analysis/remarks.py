"""Collects what a reader must know about a result: notes, and cautions that numbers may mislead.

The `on_...` methods are the remarks that several workflows share. Those of `measure` alone are in
`study_remarks`, and those of `influence`, `remove_one` and `replace_one` in `ranking_remarks`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array, Estimator
from stabexp.adapters import settings
from stabexp.engine.audit import Audit
from stabexp.engine.plan import remedy_for
from stabexp.errors import Caution, FastPathWarning, FitCaution, FitNote, LostRankCaution
from stabexp.norms.choice import NormLadder

ROUNDING = 1e-12  # a distance below this share of the fit's norm may be rounding alone

_MOST_WARNINGS = 5  # that are quoted
_LARGE_SOLVER_ERROR = 0.05  # as a share of the mean distance
# A tighter tolerance matters if it changes a distance by both of these shares. The second is
# needed since a hinge loss has true zeros, whose relative change is always large.
_SHARE_OF_SAME_DISTANCE = 0.03
_SHARE_OF_LARGEST_DISTANCE = 0.01


def incomparable(learners: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Cautions about learners that share a result but not their units.

    `learners` is `info["learners"]` of that result.
    """
    entries = learners.values()
    # Two functions of the user's may share a name, so their fingerprints are compared too.
    norms = {(entry["norm_description"], entry.get("norm_code")) for entry in entries}
    losses = {(entry["loss"], entry.get("loss_code")) for entry in entries}
    target_units = {entry.get("target_unit", 1.0) for entry in entries if entry.get("on_table")}
    if len(norms) > 1:
        yield (
            "The learners are measured in different norms, so their distances cannot be compared. "
            "For the same norm, pass norm='predictions' and learners with the same kind of output."
        )
    if len(losses) > 1:
        loss_names = ", ".join(dict.fromkeys(entry["loss"] for entry in entries))
        yield (
            f"The learners are scored in different losses ({loss_names}), so their risks, "
            "gaps and changes of loss cannot be compared. For the same loss, pass loss=."
        )
    if len(target_units) > 1:
        yield (
            "The target is scaled differently for different learners, so their distances and risks "
            "are in different units. Give them all the same table, standardized or not."
        )


class _ToleranceEffect(NamedTuple):
    """One distance as it was measured, and again with a tighter tolerance."""

    relative_change: float
    loose: float
    tight: float


class Remarks:
    """`notes` holds every remark in order, and `cautions` repeats the warnings among them."""

    def __init__(self, *data: object) -> None:
        """Start with the `notes` of any tables and distributions in `data`."""
        data_notes = [note for source in data for note in getattr(source, "notes", ())]
        self.notes: list[str] = list(dict.fromkeys(data_notes))
        self.cautions: list[str] = [note for note in self.notes if isinstance(note, Caution)]
        self.prefix = ""  # names the learner that the next remarks are about, if there are several

    def note(self, text: str) -> None:
        self.notes.append(self.prefix + text)

    def caution(self, text: str) -> None:
        self.note(text)
        self.cautions.append(self.notes[-1])

    def caution_once(self, text: str) -> None:
        """Add a caution about the data, which is the same for every learner and has no prefix."""
        if text not in self.cautions:
            self.notes.append(text)
            self.cautions.append(text)

    def on_norm(self, ladder: NormLadder, is_classifier: bool) -> None:
        """Name the norm, with a caution if only the predicted labels could be compared."""
        if ladder.is_coarse:
            self.caution(
                f"{ladder.note(is_classifier)} Labels hide every move that changes none. Use "
                "larger samples, or a learner that gives probabilities."
            )
        else:
            self.note(ladder.note(is_classifier))

    def on_failures(self, failures: Sequence[tuple[str, str]], what: str = "fits") -> None:
        """Caution about failed fits. Each entry of `failures` says where one failed, and why."""
        if not failures:
            return
        if len(failures) == 1:
            what = what.replace("fits", "fit")
        where, why = failures[0]
        text = (
            f"{len(failures):,} {what} failed, and the numbers describe only those that worked. "
            f"The first, {where}: {why}"
        )
        remedy = remedy_for(why)
        self.caution(f"{text}.{remedy}" if remedy else text)

    def on_warnings(self, counts: Iterable[Mapping[str, int]]) -> None:
        """Quote the most frequent warnings. Each entry of `counts` maps messages to counts."""
        totals: Counter[str] = Counter()
        for record_counts in counts:
            totals.update(record_counts)
        for message in sorted(totals):
            category, _, text = message.partition(": ")
            if category == FastPathWarning.__name__:
                self.note(text)  # no caution, since plain refits give the right numbers
                del totals[message]
            elif category == FitNote.__name__:
                self.note(f"{text}.")
                del totals[message]
            elif category in (FitCaution.__name__, LostRankCaution.__name__):
                self.caution(f"{text}.")
                del totals[message]

        messages = sorted(totals, key=lambda message: (-totals[message], message))
        for message in messages[:_MOST_WARNINGS]:
            times = "times" if totals[message] > 1 else "time"
            self.caution(f"Warned {totals[message]:,} {times}: {message}")
        unquoted = [totals[message] for message in messages[_MOST_WARNINGS:]]
        if unquoted:
            self.note(f"{len(unquoted):,} other warnings came {sum(unquoted):,} times in all.")

    def on_distances(self, distances: Array, errors: Array, sizes: Array | float) -> None:
        """Caution if the distances are 0, rounding, or largely the solver's certified `errors`.

        `sizes` are the norms of the fits, which set the scale of the rounding.
        """
        worked = ~np.isnan(distances)
        if not distances[worked].any():
            self.caution(
                "Every distance is exactly 0. Either the learner ignored these changes, or only "
                "rare ones move it; this does not show that it is perfectly stable."
            )
            return
        if not (distances > ROUNDING * sizes).any():
            self.caution(
                "Every distance is as small as the rounding of the fit, so the distances are "
                "noise. The model may fit these rows exactly."
            )
            return
        error_share = np.nan_to_num(errors[worked]).sum() / distances[worked].sum()
        if error_share > _LARGE_SOLVER_ERROR:
            self.caution(
                f"The solver's certified error is {error_share:.0%} of the mean distance. "
                "Tighten the solver's tolerance (tol), or raise the penalty."
            )

    def on_constant(self, constant_fits: int, fits: int) -> None:
        """Caution if any fit gives the same output for every input."""
        if constant_fits:
            subject = f"{constant_fits:,} of {fits:,} fits are" if fits > 1 else "The fit is"
            self.caution(
                f"{subject} constant. One output for every input looks stable, but has learned "
                "nothing from the features."
            )

    def on_repeats(self, repeated: Sequence[float]) -> None:
        """Caution if fits with the same rows and seed differ. `repeated` has their distances."""
        if any(distance > 0 for distance in repeated):
            self.caution(
                f"The learner is not reproducible: two fits on the same rows with the same seed "
                f"are {np.nanmax(repeated):.3g} apart, and every distance includes such noise. "
                "Give it a random_state setting that controls all its randomness."
            )

    def on_audits(self, estimator: Estimator, audits: Sequence[tuple[Audit, Array]]) -> None:
        """Caution if repeated fits differ, or if a tighter tolerance changes the distances.

        Each audit comes with all the distances among which it picked its pairs.
        """
        self.on_repeats([distance for audit, _ in audits for distance in audit.repeated])
        effects = []
        for audit, distances in audits:
            effects += _tolerance_effects(audit, distances)
        if not effects:
            return
        worst = max(effects)
        tolerances = ", ".join(
            f"{name}={owner[key]:g}" for name, owner, key in settings.tolerances(estimator)
        )
        self.caution(
            f"The distances depend on the solver's tolerance: with {tolerances} made 10,000 times "
            f"smaller, one moved from {worst.loose:.3g} to {worst.tight:.3g}. Set a smaller tol."
        )

    def on_iterations(
        self, estimator: Estimator, base_iterations: Array | float, neighbour_iterations: Array
    ) -> None:
        """Caution if early stopping ended the two fits of some pairs at different iterations."""
        # The comparison is false for NaN, which stands for an unknown number of iterations.
        differing = int(np.count_nonzero(np.abs(neighbour_iterations - base_iterations) > 0))
        if differing and settings.stops_early(estimator):
            self.caution(
                f"In {differing:,} of {neighbour_iterations.size:,} pairs the two fits stopped "
                "after different numbers of iterations (n_iter_). Early stopping adds to their "
                "distance; fix the number of iterations to measure without it."
            )


def _tolerance_effects(audit: Audit, distances: Array) -> list[_ToleranceEffect]:
    """The audited pairs whose distance a tighter tolerance changed enough to matter."""
    effects = []
    for loose, tight in zip(audit.untightened, audit.tightened, strict=False):
        largest = np.nanmax(distances)
        change = abs(loose - tight)
        if (
            change > _SHARE_OF_SAME_DISTANCE * max(loose, tight)
            and change > _SHARE_OF_LARGEST_DISTANCE * largest
        ):
            effects.append(_ToleranceEffect(change / max(largest, tight), loose, tight))
    return effects
