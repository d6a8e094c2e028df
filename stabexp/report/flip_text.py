"""The words for a search for a flip, which the terminal, the page and the figure share."""

import math
from dataclasses import dataclass

import pandas as pd

from stabexp.analysis import flips
from stabexp.analysis.results import Flip, Influence
from stabexp.engine.flip_goals import Reading, is_significant
from stabexp.report import digest, words

_MOST_NAMES = 12  # in a sentence; the page lists them all below


@dataclass(frozen=True)
class FlipStory:
    """One term's `lines` of the table `flips`. The table has `total` of each `unit`."""

    lines: pd.DataFrame
    unit: str
    total: int

    @property
    def term(self) -> str:
        return str(self.lines["term"].iloc[0])

    @property
    def is_found(self) -> bool:
        return bool(self.lines["count"].notna().all())

    @property
    def level(self) -> float:
        return float(self.lines["level"].iloc[0])

    @property
    def before(self) -> Reading:
        return Reading(*self.lines[["before", "std_error_before"]].iloc[0])

    @property
    def after(self) -> Reading:
        return Reading(*self.lines[["after", "std_error"]].iloc[-1])

    @property
    def path(self) -> pd.DataFrame:
        """The steps, from 0, with the coefficient after each. Release 1.1 stored none."""
        start = {"step": [0], "row": "", "estimate": self.before[0], "std_error": self.before[1]}
        steps = self.lines[list(start)].dropna(subset="step")
        return pd.concat([pd.DataFrame(start), steps], ignore_index=True)

    def sentences(self) -> str:
        first = next(self.lines.itertuples())
        what = "significance" if first.goal == "significance" else "sign"
        if first.reason:
            return (
                f"The search for a flip of {self.term} could not run its course: {first.reason}. "
                f"That does not show that its {what} is stable."
            )
        if not self.is_found:
            text = f"{self._failure(first.goal, words.count(first.searched, self.unit))} "
            text += "That does not prove that no set flips it."
            if first.at_least > 1:
                text += f" It takes at least {first.at_least:,.0f} {self.unit}s."
            return text
        names = words.listing(self.lines["row"], most=_MOST_NAMES)
        removed = f"{len(self.lines):,} of the {self.total:,} {self.unit}s"
        which = f"It is {self.unit}" if len(self.lines) == 1 else f"They are {self.unit}s"
        text = f"Removing {removed} {self._effect(first.goal)}. {which} {names}."
        return text + self._on_smaller_sets(first.at_least)

    @property
    def _at_level(self) -> str:
        return f"at the {words.percent(self.level)} level"

    @property
    def _other_sign(self) -> str:
        return "negative" if self.before.estimate > 0 else "positive"

    def _failure(self, goal: str, searched: str) -> str:
        if goal == "opposite":
            outcome = f"significantly {self._other_sign}"
        elif goal != "significance":
            return f"The sign of {self.term} survived the removal of {searched} chosen against it."
        elif is_significant(self.before, self.level):
            outcome = "lose its significance"
        else:
            outcome = "significant"
        return (
            f"Removing {searched} chosen for that purpose did not make {self.term} {outcome} "
            f"{self._at_level}."
        )

    def _effect(self, goal: str) -> str:
        estimates = words.from_to(self.before.estimate, self.after.estimate)
        if goal == "opposite":
            effect = f"makes {self.term} significantly {self._other_sign}"
        elif goal != "significance":  # release 1.1 stored no goal
            return f"flips {self.term} {estimates}"
        elif is_significant(self.before, self.level):
            effect = f"ends the significance of {self.term}"
        else:
            effect = f"makes {self.term} significant"
        t_values = f"from {t_value(self.before)} to {t_value(self.after)}"
        return f"{effect} {self._at_level}: it goes {estimates}, and its t {t_values}"

    def _on_smaller_sets(self, at_least: float) -> str:
        count = len(self.lines)
        if count == 1:
            return ""
        if at_least == count:
            return " No smaller set does."
        text = " A smaller set may also flip it."
        if at_least > 1:
            text += f" It takes between {at_least:,.0f} and {count:,} {self.unit}s."
        return text


def t_value(reading: Reading) -> str:
    """The estimate over its standard error."""
    if not reading.std_error > 0:
        return words.DASH
    t = reading.estimate / reading.std_error
    return words.slope(t) if math.isfinite(t) else words.DASH


def of_influence(result: Influence) -> list[FlipStory]:
    settings = result.info["settings"]
    total = settings.get("groups", settings["n"])
    by_term = result.flips.groupby("term", sort=False)
    return [FlipStory(lines, digest.unit_of(result), total) for _, lines in by_term]


def of_flip(flip: Flip) -> FlipStory:
    return FlipStory(flips.table([flip]), flip.unit, flip.total)
