"""The words for the rows behind a prediction, which the terminal and the page share."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from stabexp.analysis import explanations
from stabexp.analysis.digest import learner_info
from stabexp.analysis.results import Influence
from stabexp.report import digest, words
from stabexp.report.digest import NumberStyle

MOST_IN_SUMMARY = 3  # predictions; the page has a section for more of them
_NOUNS = {"probabilities": "probability of", "scores": "score for", "labels": "indicator of"}


@dataclass(frozen=True)
class Explanation:
    """One prediction's `lines` of the table `explanations`."""

    result: Influence
    lines: pd.DataFrame

    @cached_property
    def _sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return explanations.strongest(self.lines)

    @property
    def subject(self) -> str:
        """As in "probability of “spam” for point 17"."""
        first = next(self.lines.itertuples())
        learner = learner_info(self.result)
        noun = _NOUNS.get(learner["outputs"])
        if noun is None:
            return f"predicted {first.output} for point {first.point}"
        return f"{noun} “{learner.get('positive_class') or first.output}” for point {first.point}"

    def sentences(self) -> str:
        unit = digest.unit_of(self.result)
        outputs = learner_info(self.result)["outputs"]
        prediction = words.number(self.lines["prediction"].iloc[0])
        text = f"The {self.subject} is {prediction}."
        clauses = []
        for verb, side in zip(("raises", "lowers"), self._sides, strict=True):
            for top in side.head(1).itertuples():
                amount = digest.change_in_units(abs(top.change), outputs)
                clauses.append(f"{unit} {top.row} {verb} it most, by {amount}")
        if clauses:
            text += f" Of the {self._measured}, {', and '.join(clauses)}."
        elif self.lines["within_noise"].any():
            text += f" No {unit}’s effect on it stands out from the noise."
        elif self.lines["change"].count():
            text += f" No single {unit} moved it, though several together may."
        unknown = self.lines.loc[self.lines["change"].isna(), "row"]
        if len(unknown):
            text += f" The effect of {words.named(unit, unknown)} is unknown, and may be larger."
        return text

    @property
    def _measured(self) -> str:
        return words.count(len(self.lines), f"training {digest.unit_of(self.result)}")

    @property
    def listed(self) -> pd.DataFrame:
        """The lines of the rows for the prediction, and then of those against it."""
        return pd.concat(self._sides)

    def table(self, style: NumberStyle) -> pd.DataFrame:
        listed = self.listed
        columns = {
            "effect": ["raises" if change > 0 else "lowers" for change in listed["change"]],
            digest.unit_of(self.result): listed["row"].astype(str).tolist(),
            "change": listed["change"].map(style.number).tolist(),
        }
        if listed["monte_carlo_error"].any():
            columns["standard error"] = listed["monte_carlo_error"].map(style.number).tolist()
        return pd.DataFrame(columns)


def of_influence(result: Influence) -> list[Explanation]:
    return [Explanation(result, lines) for lines in explanations.by_prediction(result.explanations)]
