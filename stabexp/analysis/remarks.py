"""What a reader must know about a result: notes, and cautions that its numbers may mislead."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters import settings
from stabexp.engine.audit import Audit
from stabexp.engine.plan import remedy_for
from stabexp.errors import Caution, FastPathWarning
from stabexp.norms.choice import NormLadder

ROUNDING = 1e-12  # a distance below this share of the fit's size may be rounding alone


def incomparable(learners: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Cautions about learners that share a result but not their units."""

    def kinds(key: str, code: str) -> set[Any]:  # two functions may share a name
        return {(about[key], about.get(code)) for about in learners.values()}

    if len(kinds("norm_description", "norm_code")) > 1:
        yield (
            "The learners are measured in different norms, so their distances cannot be compared. "
            "For the same norm, pass norm='predictions' and learners with the same kind of output."
        )
    if len(kinds("loss", "loss_code")) > 1:
        losses = dict.fromkeys(about["loss"] for about in learners.values())
        yield (
            f"The learners are scored in different losses ({', '.join(losses)}), so their risks, "
            "gaps and changes of loss cannot be compared. For the same loss, pass loss=."
        )
    if (
        len({about.get("target_unit", 1.0) for about in learners.values() if about.get("on_table")})
        > 1
    ):
        yield (
            "The target is scaled differently for different learners, so their distances and risks "
            "are in different units. Give them all the same table, standardized or not."
        )


class Remarks:
    """`notes` holds everything in order; `cautions` repeats the warnings among them."""

    def __init__(self, *data: Any) -> None:
        """It starts with what the `data` says of itself."""
        self.notes: list[str] = list(
            dict.fromkeys(n for d in data for n in getattr(d, "notes", ()))
        )
        self.cautions: list[str] = [n for n in self.notes if isinstance(n, Caution)]
        self.subject = ""

    def note(self, text: str) -> None:
        self.notes.append(self.subject + text)

    def caution(self, text: str) -> None:
        self.note(text)
        self.cautions.append(self.notes[-1])

    def caution_once(self, text: str) -> None:
        """About the data, so the same for every learner."""
        if text not in self.cautions:
            self.notes.append(text)
            self.cautions.append(text)

    def on_norm(self, ladder: NormLadder, is_classifier: bool) -> None:
        if ladder.is_coarse:
            self.caution(
                f"{ladder.note(is_classifier)} Labels hide every move that changes none. Use "
                "larger samples, or a learner that gives probabilities."
            )
        else:
            self.note(ladder.note(is_classifier))

    def on_failures(self, failures: Sequence[tuple[str, str]], what: str = "fits") -> None:
        """`failures` holds where each failed and why."""
        if failures:
            where, why = failures[0]
            count, remedy = len(failures), remedy_for(why)
            self.caution(
                f"{count:,} {what if count > 1 else what.replace('fits', 'fit')} failed, and the "
                f"numbers describe only those that worked. The first, {where}: {why}"
                + (remedy and f".{remedy}")
            )

    def on_warnings(self, counts: Iterable[Mapping[str, int]]) -> None:
        total: Counter[str] = Counter()
        for found in counts:
            total.update(found)
        # Plain refits give the right numbers, so a failed fast path is a note and no caution.
        prefix = f"{FastPathWarning.__name__}: "
        for message in sorted(total):
            if message.startswith(prefix):
                self.note(message.removeprefix(prefix))
                del total[message]
        ranked = sorted(total.items(), key=lambda item: (-item[1], item[0]))
        for message, count in ranked[:5]:
            self.caution(f"Warned {count:,} time{'s' if count > 1 else ''}: {message}")
        if rest := ranked[5:]:
            self.note(
                f"{len(rest):,} other warnings came {sum(c for _, c in rest):,} times in all."
            )

    def on_distances(self, distances: Array, errors: Array, sizes: Array | float) -> None:
        seen = ~np.isnan(distances)
        if not distances[seen].any():
            self.caution(
                "Every distance is exactly 0. Either the learner ignored these changes, or only "
                "rare ones move it; this does not show that it is perfectly stable."
            )
        elif not (distances > ROUNDING * sizes).any():
            self.caution(
                "Every distance is as small as the rounding of the fit, so the distances are "
                "noise. The model may fit these rows exactly."
            )
        elif (share := np.nan_to_num(errors[seen]).sum() / distances[seen].sum()) > 0.05:
            self.caution(
                f"The solver's certified error is {share:.0%} of the mean distance. "
                "Tighten the solver's tolerance (tol), or raise the penalty."
            )

    def on_constant(self, constant: int, fits: int) -> None:
        if constant:
            which = f"{constant:,} of {fits:,} fits are" if fits > 1 else "The fit is"
            self.caution(
                f"{which} constant. One output for every input looks stable, but has learned "
                "nothing from the features."
            )

    def on_repeats(self, repeated: Sequence[float]) -> None:
        if any(distance > 0 for distance in repeated):
            self.caution(
                f"The learner is not reproducible: two fits on the same rows with the same seed "
                f"are {np.nanmax(repeated):.3g} apart, and every distance includes such noise. "
                "Give it a random_state setting that controls all its randomness."
            )

    def on_audits(self, estimator: Any, audits: Sequence[tuple[Audit, Array]]) -> None:
        """Each audit comes with the distances among which it picked."""
        self.on_repeats([distance for audit, _ in audits for distance in audit.repeated])
        checked = [
            (loose, tight, np.nanmax(distances))
            for audit, distances in audits
            for loose, tight in zip(audit.loose, audit.tightened, strict=False)
        ]
        # A hinge loss has true zeros, so a change must also matter beside the largest distance.
        moved = [
            (abs(loose - tight) / max(largest, tight), loose, tight)
            for loose, tight, largest in checked
            if abs(loose - tight) > 0.03 * max(loose, tight) and abs(loose - tight) > 0.01 * largest
        ]
        if moved:
            _, loose, tight = max(moved)
            names = ", ".join(
                f"{name}={own[key]:g}" for name, own, key in settings.tolerances(estimator)
            )
            self.caution(
                f"The distances depend on the solver's tolerance: with {names} made 10,000 times "
                f"smaller, one moved from {loose:.3g} to {tight:.3g}. Set a smaller tol."
            )

    def on_iterations(self, estimator: Any, base: Array | float, others: Array) -> None:
        differ = int(np.count_nonzero(np.abs(others - base) > 0))
        if differ and settings.stops_early(estimator):
            self.caution(
                f"In {differ:,} of {others.size:,} pairs the two fits stopped after different "
                "numbers of iterations (n_iter_). Early stopping adds to their distance; fix the "
                "number of iterations to measure without it."
            )

    def on_precision(self, distances: Array, errors: Array, size: float) -> Array:
        """Which distances the solver's error or rounding could have made."""
        within = np.asarray(distances <= np.nan_to_num(errors) + ROUNDING * size)
        above = int(np.count_nonzero(~within & ~np.isnan(distances)))
        if above < min(10, int(np.count_nonzero(distances > 0))):
            which = f"Only {above} of the rows move" if above else "No row moves"
            self.caution(
                f"{which} the model by more than the solver's error and rounding. The rest of the "
                "ranking is within that noise."
            )
        return within

    def on_noise(self, distances: Array, reseeded: float, reordered: float) -> Array:
        """Say what chance alone does, and return which distances do not stand out from it."""
        noise = max(reseeded, reordered)
        within = distances <= 1.5 * noise if noise else np.zeros(len(distances), dtype=bool)
        if not noise or math.isnan(noise) or not len(distances):
            return within
        above = int(np.count_nonzero(distances > 1.5 * noise))
        text = (
            f"With the data unchanged, reseeding alone moves the model by {reseeded:.3g} and "
            f"reordering the rows by {reordered:.3g}."
        )
        if not above:
            self.caution(f"{text} No row stands out from that: the ranking is within that noise.")
        elif above < 0.9 * len(distances):
            self.caution(
                f"{text} Only {above:,} of {len(distances):,} rows stand out from that; "
                "the rest of the ranking is within that noise."
            )
        else:
            self.note(text)
        return within
