"""One presenter for each kind of result: what its page says, and which figures it has."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from stabexp.analysis.results import Influence, Result, Study
from stabexp.analysis.sweeps import Curve
from stabexp.report import catalogue, findings, sections, words
from stabexp.report.curves import curves
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

if TYPE_CHECKING:  # Matplotlib is slow to import
    from stabexp.report.figures.panel import Drawing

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
        """The result in plain sentences."""

    @abstractmethod
    def figures(self) -> list[str]:
        """The figures that it may have, the most telling first."""

    @abstractmethod
    def drawing(self, figure: str, x: str) -> "Drawing":
        """Raises `NoDataError` if there is nothing to show."""

    def planned(self) -> dict[str, tuple[str, str]]:
        return catalogue.planned(self.result.info.get("figures"), self.figures())

    def content(self) -> dict[str, Any]:
        """What its template needs beyond the parts that all pages have."""
        return {}

    def verdict_counts(self) -> dict[str, dict[str, int]]:
        """For each version."""
        return {}


class StudyPresenter(Presenter[Study]):
    template, heading = "study.html", "Stability of"
    limit = (
        "The largest distance seen is only a lower limit on the worst case, and “consistent” "
        "means not refuted, never proved."
    )

    def __init__(self, result: Study) -> None:
        super().__init__(result)
        self._curves: dict[str, list[Curve]] = {}  # by x; all figures share them

    def answer(self) -> list[str]:
        return findings.of_study(self.result)

    def figures(self) -> list[str]:
        claims = map(catalogue.of_claim, self.result.checks["statement"].unique())
        alphas = [
            name for name, statement in STATEMENTS.items() if statement.quantity == "distance"
        ]
        first = [
            "bracket",
            *alphas,
            *(name for name in claims if name not in STATEMENTS),
            "distance",
        ]
        if len(self.result.info["learners"]) > 4:
            first.insert(0, "distance")
        return list(dict.fromkeys([*first, *STATEMENTS, *catalogue.OTHERS]))

    def drawing(self, figure: str, x: str) -> "Drawing":
        from stabexp.report.figures import choice

        catalogue.check(figure, x, self.figures())
        if x not in self._curves:
            self._curves[x] = curves(self.result, x)
        return choice.drawing(self.result, self._curves[x], figure, x)

    def content(self) -> dict[str, Any]:
        study = self.result
        constants, sources = sections.constants(study)
        return {
            "counts": findings.verdict_counts(study.checks),
            "measurements": {q: sections.measurements(study, q) for q in ("distance", "deviation")},
            "verdicts": sections.verdicts(study),
            "has_corrected": (study.checks["version"] == "corrected").any(),
            "constants": constants,
            "sources": sources,
            "failures": sections.of_frame(study.failures, "failures", 20),
        }

    def verdict_counts(self) -> dict[str, dict[str, int]]:
        groups = dict(list(self.result.checks.groupby("version")))
        return {v: findings.verdict_counts(groups[v]) for v in VERSIONS if v in groups}


class InfluencePresenter(Presenter[Influence]):
    template, heading = "influence.html", "Influence of each row on"
    limit = "An influential row need not be a wrong one. Look at it before you drop it."

    def answer(self) -> list[str]:
        return list(findings.of_influence(self.result))

    def figures(self) -> list[str]:
        return list(catalogue.INFLUENCE)

    def drawing(self, figure: str, x: str) -> "Drawing":
        from stabexp.report.figures import influence

        catalogue.check(figure, x, self.figures())
        return influence.drawing(self.result, figure)

    def content(self) -> dict[str, Any]:
        return {"ranking": sections.ranking(self.result)}


PRESENTERS: dict[type[Result], type[Presenter[Any]]] = {
    Study: StudyPresenter,
    Influence: InfluencePresenter,
}


def presenter_of(result: Result) -> Presenter[Any]:
    return PRESENTERS[type(result)](result)
