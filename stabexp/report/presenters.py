"""One presenter for each kind of result: what its page says, and which figures it has."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from stabexp.analysis.digest import (
    compares_models,
    is_mostly_noise,
    leads_with_predictions,
    learner_info,
    verdict_counts,
)
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Influence, Result, Study
from stabexp.analysis.slack import STEPS
from stabexp.analysis.sweeps import Curve
from stabexp.errors import InputError, check_choice
from stabexp.report import (
    catalogue,
    digest,
    display,
    findings,
    flip_text,
    headlines,
    influence_tables,
    influence_text,
    latex,
    sections,
    verdict_tables,
    words,
)
from stabexp.report.catalogue import Caption, Catalogue
from stabexp.report.curves import curves
from stabexp.report.picture import Picture
from stabexp.report.requests import Request, by_file_name, request
from stabexp.report.text_table import of_frame
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

if TYPE_CHECKING:  # Matplotlib is slow to import
    from stabexp.report.figures.panel import Drawing

R = TypeVar("R", bound=Result)

_MOST_LEARNERS_IN_TITLE = 3
_MANY_LEARNERS = 5  # from this many on, the figure that shows them all together comes first
_FIGURES_UNFOLDED = 4
_LARGE_FIGURES_UNFOLDED = 2
_MOST_FAILURES = 20
_MOST_REASONS = 20


class Presenter(ABC, Generic[R]):
    """Everything that the page, the index and `plot` need to know about one kind of result."""

    template: ClassVar[str] = "report.html"
    caveat: ClassVar[str]  # what may mislead in any result of this kind

    def __init__(self, result: R) -> None:
        self.result = result

    @abstractmethod
    def _heading(self) -> str:
        """The words of the default title that come before the learners' names."""

    @abstractmethod
    def answer(self) -> list[str]:
        """The result in a few short lines."""

    @abstractmethod
    def figures(self) -> Catalogue:
        """The figures that the result may have, the most informative first."""

    @abstractmethod
    def _drawing(self, wanted: Request) -> "Drawing":
        """Choose what a checked request shows. Raises `NoDataError` if there is nothing."""

    def content(self) -> dict[str, object]:
        """What the template needs beyond the parts that all pages have."""
        return {}

    def further_files(self) -> dict[str, str]:
        """The text of the files that go beside the page, by their names."""
        return {}

    @property
    def title(self) -> str:
        if self.result.info.get("title"):
            return str(self.result.info["title"])
        names = list(self.result.info["learners"])
        if len(names) > _MOST_LEARNERS_IN_TITLE:
            return f"{self._heading()} {len(names)} learners"
        return f"{self._heading()} {words.listing(names)}"

    @property
    def has_chosen_figures(self) -> bool:
        """Whether the user listed the figures to save."""
        return self.result.info.get("figures") is not None

    def figures_unfolded(self) -> int:
        """How many figures the page shows at once. It folds the later ones away."""
        return _FIGURES_UNFOLDED

    def planned_figures(self) -> dict[str, Request]:
        """The figures to save, by the stems of their files."""
        if self.has_chosen_figures:
            return by_file_name(map(request, self.result.info["figures"]))
        return by_file_name(self._default_figures())

    def drawing(self, wanted: Request) -> "Drawing":
        """Check a request, and choose what its figure shows."""
        claims = self._claim_figures()
        wanted.check(self.figures(), claims)
        not_claims = [name for name in wanted.figure if name not in claims]
        if wanted.shares_axes and not_claims:
            raise InputError(
                f"Only claims and statements can share a figure, and {not_claims[0]!r} is neither. "
                "Plot it alone."
            )
        return replace(self._drawing(wanted), title=self._caption(wanted).title)

    def picture(self, stem: str, wanted: Request, png: bytes, remark: str = "") -> Picture:
        """Give a drawn figure its caption."""
        title, reading = self._caption(wanted)
        if wanted.x != "n" and wanted.name != "tradeoff":  # its x runs along the curve
            title += f", against {words.symbol(wanted.x)}"
        return Picture(stem, title, reading, png, remark)

    def _caption(self, wanted: Request) -> Caption:
        if wanted.shares_axes:
            return catalogue.of_claims(wanted.figure)
        return self.figures()[wanted.name]

    def _default_figures(self) -> list[Request]:
        return [Request((name,)) for name in self.figures()]

    def _claim_figures(self) -> list[str]:
        """The names of the figures that show a statement of the theory or a user's claim."""
        return []


class StudyPresenter(Presenter[Study]):
    template = "study.html"
    caveat = (
        "The largest distance seen is only a lower limit on the worst case, and “consistent” "
        "means not refuted, never proved."
    )

    def __init__(self, result: Study) -> None:
        super().__init__(result)
        self._quantities = measured_quantities(result.info)
        self._captions = catalogue.of_study(result.info, result.checks["statement"].unique())
        # Figures with the same x, that leave out the same things, share their curves.
        self._curves: dict[tuple[str, ...], list[Curve]] = {}

    def _heading(self) -> str:
        return "Stability of"

    def answer(self) -> list[str]:
        return headlines.of_study(self.result)

    def further_files(self) -> dict[str, str]:
        table = latex.verdict_table(self.result)
        return {latex.FILE_NAME: table} if table else {}

    def figures_unfolded(self) -> int:
        has_panels = len(self.result.info["learners"]) > 1 and self.result.trajectories.empty
        if (has_panels or compares_models(self.result)) and not self.has_chosen_figures:
            return _LARGE_FIGURES_UNFOLDED
        return _FIGURES_UNFOLDED

    def figures(self) -> Catalogue:
        bounds_on_distance = [
            name for name, statement in STATEMENTS.items() if statement.quantity == "distance"
        ]
        users_claims = [name for name in self._claim_figures() if name not in STATEMENTS]
        optional = [quantity.name for quantity in self._optional_quantities()]
        order = [*catalogue.TRAINING, "bracket", *bounds_on_distance, *optional]
        if leads_with_predictions(self.result):
            order = [*catalogue.TRAINING, "comparison", "distance", *optional, "risk", *order]
        elif len(self.result.info["learners"]) >= _MANY_LEARNERS:
            order.insert(0, "distance")
        order = [*users_claims, *order]
        order += ["lemma1", "cor1", "distance", *self._captions]
        # A name that is listed twice keeps its first place.
        return {name: self._captions[name] for name in order}

    def _caption(self, wanted: Request) -> Caption:
        caption = super()._caption(wanted)
        if wanted.name == "tail":
            label = self._quantities[wanted.tail_quantity].label
            return caption._replace(title=caption.title.format(label=label))
        return caption

    def _optional_quantities(self) -> list[Measurand]:
        """The quantities that were measured because the user asked for them."""
        return [quantity for quantity in self._quantities.values() if quantity.optional]

    def _claim_figures(self) -> list[str]:
        # A claim may have taken over the name of another figure, and then its caption differs.
        return [
            name
            for name, caption in self._captions.items()
            if name not in self._quantities and caption != catalogue.OTHER_FIGURES.get(name)
        ]

    def _default_figures(self) -> list[Request]:
        left_out = set(catalogue.LISTED_ONLY)
        if len(self.result.info["learners"]) == 1 and not leads_with_predictions(self.result):
            left_out.add("comparison")
        left_out -= set(self._claim_figures())
        plain = [wanted for wanted in super()._default_figures() if wanted.name not in left_out]
        tails = [
            Request(("tail",), quantity=quantity.name) for quantity in self._optional_quantities()
        ]
        return plain + tails

    def _drawing(self, wanted: Request) -> "Drawing":
        from stabexp.report.figures import choice  # Matplotlib is slow to import

        check_choice("quantity", wanted.tail_quantity, self._quantities)
        study = self._without(wanted.without)
        key = (wanted.x, *wanted.without)
        if key not in self._curves:
            self._curves[key] = curves(study, wanted.x)
        is_claim = wanted.name in self._claim_figures()
        return choice.drawing(study, self._curves[key], wanted, is_claim)

    @cached_property
    def _for_figures(self) -> Study:
        return display.for_figures(self.result)

    def _without(self, names: tuple[str, ...]) -> Study:
        """The study without some versions, some statements or the forecast."""
        study = self._for_figures
        for name in names:
            choices = [*VERSIONS, "forecast", *STATEMENTS, *self.result.checks["statement"]]
            check_choice("version or statement to leave out", name, dict.fromkeys(choices))
            is_kept = (study.checks["version"] != name) & (study.checks["statement"] != name)
            study = replace(study, checks=study.checks[is_kept])
            if name == "forecast":
                study = replace(study, forecast=study.forecast[:0], ellipsoids=study.ellipsoids[:0])
        return study

    def content(self) -> dict[str, object]:
        study = display.of_study(self.result)
        is_comparison = compares_models(study)
        constants, meanings = sections.constants(study)
        optional_quantities = [
            (quantity.label, sections.measurements(study, quantity.name))
            for quantity in self._optional_quantities()
        ]
        return {
            "findings": findings.of_study(study),
            "comparison": sections.comparison(study),
            "leads_with_predictions": leads_with_predictions(study),
            "compares_models": is_comparison,
            "verdict_summary": verdict_tables.summary(study, only_claims=is_comparison),
            "unmet_assumptions": digest.unmet_assumptions(study, study.checks, _MOST_REASONS),
            "on_scaled_target": digest.on_scaled_target(study),
            "verdict_counts": verdict_counts(study.checks),
            "statements": verdict_tables.in_detail(study),
            "has_corrected": (study.checks["version"] == "corrected").any(),
            "change": digest.change_in(study.info),
            "distances": sections.measurements(study, "distance"),
            "deviations": sections.measurements(study, "deviation"),
            "optional_quantities": optional_quantities,
            "parts_of_norm": sections.parts(study),
            "risks": sections.risks(study),
            "forecasts": sections.forecasts(study),
            "missing_forecasts": sections.missing_forecasts(study),
            "slack": sections.slack(study),
            "slack_steps": STEPS,
            "constants": constants,
            "meanings": meanings,
            "failures": of_frame(study.failures, "failures", most_rows=_MOST_FAILURES),
        }


class InfluencePresenter(Presenter[Influence]):
    template = "influence.html"
    caveat = "An influential row need not be a wrong one. Look at it before you drop it."

    def __init__(self, result: Influence) -> None:
        super().__init__(display.of_influence(result))

    def _heading(self) -> str:
        if self.result.rows.empty:
            return "Stability of the predictions of"
        return f"Influence of each {digest.unit_of(self.result)} on"

    def answer(self) -> list[str]:
        return influence_text.headlines(self.result)

    def figures(self) -> Catalogue:
        return catalogue.of_influence(digest.unit_of(self.result))

    def figures_unfolded(self) -> int:
        if len(self.result.rows) and not self.has_chosen_figures:
            return _LARGE_FIGURES_UNFOLDED
        return _FIGURES_UNFOLDED

    def _drawing(self, wanted: Request) -> "Drawing":
        from stabexp.report.figures import influence  # Matplotlib is slow to import

        return influence.drawing(self.result, wanted)

    def _default_figures(self) -> list[Request]:
        # The plain request draws the first term that was flipped.
        flipped = [story.term for story in flip_text.of_influence(self.result) if story.is_found]
        first, *others = super()._default_figures()
        return [first, *(Request(("flip",), quantity=term) for term in flipped[1:]), *others]

    def content(self) -> dict[str, object]:
        result = self.result
        return {
            "ranking": influence_tables.ranking(result),
            "is_mostly_noise": is_mostly_noise(result),
            "has_failed_rows": result.rows["failed"].any(),
            "to_check": influence_tables.to_check(result),
            "terms": influence_tables.terms(result),
            "on_failed_resamples": digest.on_terms_of_failed_resamples(result),
            "direction_of_terms": digest.direction_of_terms(result),
            "flip_paths": influence_tables.flip_paths(result),
            "explanations": influence_tables.explanations(result),
            "unit": digest.unit_of(result),
            "loss": learner_info(result).get("held_out_loss"),
        }


PRESENTERS: dict[type[Result], type[Presenter[Any]]] = {
    Study: StudyPresenter,
    Influence: InfluencePresenter,
}


def presenter_of(result: Result) -> Presenter[Any]:
    return PRESENTERS[type(result)](result)
