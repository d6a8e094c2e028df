"""One presenter for each kind of result: what its page says, and which figures it has."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from stabexp.analysis.digest import change_in, leads_with_predictions, unit_of
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import Influence, Result, Study
from stabexp.analysis.slack import STEPS
from stabexp.analysis.sweeps import Curve
from stabexp.errors import InputError, check_choice
from stabexp.report import catalogue, findings, headlines, influence_text, sections, words
from stabexp.report.curves import curves
from stabexp.report.requests import Request, by_file_name, request
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

if TYPE_CHECKING:  # Matplotlib is slow to import
    from stabexp.report.figures.panel import Drawing
    from stabexp.report.gallery import Picture

R = TypeVar("R", bound=Result)


class Presenter(ABC, Generic[R]):
    template: ClassVar[str] = "report.html"
    heading: ClassVar[str]  # before the learners' names
    limit: ClassVar[str]  # what may mislead in any result of this kind

    def __init__(self, result: R) -> None:
        self.result = result

    @property
    def title(self) -> str:
        names = list(self.result.info["learners"])
        who = words.listing(names) if len(names) <= 3 else f"{len(names)} learners"
        return str(self.result.info.get("title") or f"{self.heading} {who}")

    @abstractmethod
    def answer(self) -> list[str]:
        """The result in a few short lines."""

    def leading(self, pictures: list["Picture"]) -> list["Picture"]:
        """Those that answer its question. The page folds the others away."""
        return pictures[:4]

    @abstractmethod
    def figures(self) -> catalogue.Catalogue:
        """The figures that it may have, the most telling first."""

    @abstractmethod
    def _drawing(self, wanted: Request) -> "Drawing":
        """Raises `NoDataError` if there is nothing to show."""

    def drawing(self, wanted: Request) -> "Drawing":
        wanted.check(self.figures(), self._claims())
        if wanted.figure[1:] and (others := [n for n in wanted.figure if n not in self._claims()]):
            raise InputError(
                f"Only claims and statements can share a figure, and {others[0]!r} is neither. "
                "Plot it alone."
            )
        return replace(self._drawing(wanted), title=self.describe(wanted)[0])

    def describe(self, wanted: Request) -> tuple[str, str]:
        """The title, and how to read the figure."""
        return (
            catalogue.of_claims(wanted.figure) if wanted.figure[1:] else self.figures()[wanted.name]
        )

    def planned(self) -> dict[str, Request]:
        listed = self.result.info.get("figures")
        return by_file_name(self._by_default() if listed is None else map(request, listed))

    def _by_default(self) -> list[Request]:
        return [Request((name,)) for name in self.figures()]

    def _claims(self) -> list[str]:
        return []

    def content(self) -> dict[str, Any]:
        """What its template needs beyond the parts that all pages have."""
        return {}


class StudyPresenter(Presenter[Study]):
    template, heading = "study.html", "Stability of"
    limit = (
        "The largest distance seen is only a lower limit on the worst case, and “consistent” "
        "means not refuted, never proved."
    )

    def __init__(self, result: Study) -> None:
        super().__init__(result)
        self._quantities = of_result(result.info)
        self._figures = catalogue.of_study(result.info, result.checks["statement"].unique())
        self._curves: dict[tuple[str, ...], list[Curve]] = {}  # shared by the figures

    def answer(self) -> list[str]:
        return headlines.of_study(self.result)

    def leading(self, pictures: list["Picture"]) -> list["Picture"]:
        if self.result.info.get("figures") is not None:
            return super().leading(pictures)
        are_large = len(self.result.info["learners"]) > 1 and not len(self.result.trajectories)
        return pictures[: 2 if are_large else 4]

    def figures(self) -> catalogue.Catalogue:
        alphas = [name for name, each in STATEMENTS.items() if each.quantity == "distance"]
        own = [name for name in self._claims() if name not in STATEMENTS]
        first = [
            *catalogue.TRAINING,
            "bracket",
            *alphas,
            *own,
            *(each.name for each in self._asked()),
        ]
        if leads_with_predictions(self.result):
            first = [*catalogue.TRAINING, "comparison", *own, "distance", *first, "risk"]
        elif len(self.result.info["learners"]) > 4:
            first.insert(0, "distance")
        first += ["lemma1", "cor1", "distance"]
        return {name: self._figures[name] for name in [*first, *self._figures]}

    def describe(self, wanted: Request) -> tuple[str, str]:
        title, reading = super().describe(wanted)
        if wanted.name == "tail":
            title = title.format(label=self._quantities[wanted.quantity or "deviation"].label)
        return title, reading

    def _asked(self) -> list[Measurand]:
        return [quantity for quantity in self._quantities.values() if quantity.optional]

    def _claims(self) -> list[str]:
        others = {k for k, entry in catalogue.OTHERS.items() if self._figures[k] == entry}
        return [name for name in self._figures if name not in others | self._quantities.keys()]

    def _by_default(self) -> list[Request]:
        unasked = set(catalogue.LISTED_ONLY)
        if len(self.result.info["learners"]) == 1 and not leads_with_predictions(self.result):
            unasked.add("comparison")
        unasked -= set(self._claims())
        plain = [each for each in super()._by_default() if each.name not in unasked]
        return plain + [Request(("tail",), quantity=each.name) for each in self._asked()]

    def _drawing(self, wanted: Request) -> "Drawing":
        from stabexp.report.figures import choice

        check_choice("quantity", wanted.quantity or "deviation", self._quantities)
        study, checks, key = self.result, self.result.checks, (wanted.x, *wanted.without)
        for name in wanted.without:
            known = dict.fromkeys(
                [*VERSIONS, "forecast", *STATEMENTS, *self.result.checks["statement"]]
            )
            check_choice("version or statement to leave out", name, known)
            checks = checks[(checks["version"] != name) & (checks["statement"] != name)]
            study = replace(study, checks=checks)
            if name == "forecast":
                study = replace(study, forecast=study.forecast[:0], ellipsoids=study.ellipsoids[:0])
        if key not in self._curves:
            self._curves[key] = curves(study, wanted.x)
        return choice.drawing(study, self._curves[key], wanted, wanted.name in self._claims())

    def content(self) -> dict[str, Any]:
        study = self.result
        constants, sources = sections.constants(study)
        return {
            "findings": findings.of_study(study),
            "comparison": sections.comparison(study),
            "compares_first": leads_with_predictions(study),
            "statements": sections.statements(study),
            "counts": findings.verdict_counts(study.checks),
            "measurements": {q: sections.measurements(study, q) for q in ("distance", "deviation")},
            "asked": [(q.label, sections.measurements(study, q.name)) for q in self._asked()],
            "parts_of_norm": sections.parts(study),
            "risks": sections.risks(study),
            "forecasts": sections.forecasts(study),
            "no_forecast": sections.no_forecast(study),
            "slack": sections.slack(study),
            "steps": STEPS,
            "change": change_in(study.info),
            "verdicts": sections.verdicts(study),
            "has_corrected": (study.checks["version"] == "corrected").any(),
            "constants": constants,
            "sources": sources,
            "failures": sections.of_frame(study.failures, "failures", 20),
        }


class InfluencePresenter(Presenter[Influence]):
    template, heading = "influence.html", "Influence of each row on"
    limit = "An influential row need not be a wrong one. Look at it before you drop it."

    def answer(self) -> list[str]:
        return influence_text.headlines(self.result)

    def figures(self) -> catalogue.Catalogue:
        unit = unit_of(self.result)
        ranks = {
            name: (
                title.replace("row", unit),
                reading.replace("influential row", f"influential {unit}"),
            )
            for name, (title, reading) in list(catalogue.INFLUENCE.items())[:2]
        }
        return catalogue.INFLUENCE | ranks

    @property
    def title(self) -> str:
        if self.result.info.get("title"):
            return super().title
        if not len(self.result.rows):
            return super().title.replace(self.heading, "Stability of the predictions of", 1)
        return super().title.replace("row", unit_of(self.result), 1)

    def leading(self, pictures: list["Picture"]) -> list["Picture"]:
        is_ranking = len(self.result.rows) and self.result.info.get("figures") is None
        return pictures[: 2 if is_ranking else 4]

    def _drawing(self, wanted: Request) -> "Drawing":
        from stabexp.report.figures import influence

        return influence.drawing(self.result, wanted.name)

    def content(self) -> dict[str, Any]:
        return {
            "ranking": influence_text.ranking(self.result),
            "to_check": influence_text.to_check(self.result),
            "terms": influence_text.terms(self.result),
            "flips": influence_text.flips(self.result),
            "positive": next(iter(self.result.info["learners"].values())).get("positive_class"),
            "unit": unit_of(self.result),
            "loss": next(iter(self.result.info["learners"].values())).get("held_out_loss"),
        }


PRESENTERS: dict[type[Result], type[Presenter[Any]]] = {
    Study: StudyPresenter,
    Influence: InfluencePresenter,
}


def presenter_of(result: Result) -> Presenter[Any]:
    return PRESENTERS[type(result)](result)
