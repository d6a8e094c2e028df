"""The text of axis labels and legends."""

from collections.abc import Sequence

from stabexp.analysis.measurands import OfPair
from stabexp.analysis.sweeps import Curve
from stabexp.data.perturbations import Replace, perturbation_from_record
from stabexp.report import words
from stabexp.report.display import target_power
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

CONFIDENCE_INTERVAL = "95% confidence interval"
_PLURALS = {
    "loss": "losses",
    "norm": "norms",
    "outputs": "outputs",
    "change": "changes",
    "target": "scales",
}


def literal(text: object, width: int = 60, lines: int = 1) -> str:
    """Fit a user's text to `lines` lines of `width` characters, and escape it for Matplotlib.

    Matplotlib reads text between dollar signs as a formula, and hides a legend label that starts
    with an underscore.
    """
    escaped = words.wrap_and_shorten(text, width, lines).replace("$", r"\$")
    if escaped.startswith("_"):
        return f"\N{ZERO WIDTH SPACE}{escaped}"
    return escaped


def bound_label(statement_id: str, version: str) -> str:
    """The legend label of one version of a statement, or of a user's claim."""
    statement = STATEMENTS.get(statement_id)
    if statement is None or statement.family == "user" or version == "local":
        return words.statement(statement_id)
    is_from_the_paper = "printed" in statement.versions
    if version == "corrected" and not is_from_the_paper:
        return f"{statement.title}, with the corrected α"
    return f"{statement.title}, {VERSIONS[version]}"


def curve_labels(curves: Sequence[Curve], quantity: str) -> list[str]:
    """Each curve's label, followed by those units of `quantity` in which the curves differ."""
    units_by_curve = [list(_units(curve, quantity).values()) for curve in curves]
    labels = []
    for curve, units in zip(curves, units_by_curve, strict=True):
        differing = []
        for unit in units:
            is_shared = all(unit in other_units for other_units in units_by_curve)
            if not is_shared and unit not in curve.label:
                differing.append(unit)
        if differing:
            labels.append(f"{curve.label} ({', '.join(differing)})")
        else:
            labels.append(curve.label)
    return labels


def axis_label(curves: Sequence[Curve], quantity: str, prefix: str = "") -> str:
    """The quantity's name, a line with its norm or loss, and a line with an unusual perturbation.

    A `quantity` that the study does not measure, such as "risk", is shown as it is written.
    """
    measurand = curves[0].quantities.get(quantity)
    if measurand is None:
        name = quantity
    else:
        name = f"{literal(measurand.label, 30, 2)} {measurand.formula}".strip()

    units = _common_units(curves, quantity)
    perturbation = units.pop("change", "")
    units_line = literal(", ".join(unit for unit in units.values() if unit), 36, 2)
    lines = [prefix + name, units_line, perturbation]
    return "\n".join(line for line in lines if line)


def units_label(curves: Sequence[Curve], quantity: str) -> str:
    """`axis_label` without its first line, for an axis that has a name of its own."""
    _, _, other_lines = axis_label(curves, quantity).partition("\n")
    return other_lines


def _units(curve: Curve, quantity: str) -> dict[str, str]:
    """The settings on which a quantity's size depends, as in {"norm": "ℓ2 norm"}.

    A quantity that the study does not measure, such as a risk, gets the loss and the norm.
    """
    about = curve.learner_info
    phrases = {
        "loss": f"{about['loss']} loss",
        "norm": words.norm(about["norm"]),
        "outputs": about.get("outputs", "").replace("predictions", ""),
    }
    measurand = curve.quantities.get(quantity)
    settings = ("loss", "norm") if measurand is None else measurand.units
    units = {setting: phrases[setting] for setting in settings}
    has_target_unit = measurand is None or target_power(about, measurand) > 0
    if has_target_unit and about.get("target_unit", 1) != 1:
        units["target"] = "scaled target"
    if isinstance(measurand, OfPair):
        perturbation = perturbation_from_record(about)
        if perturbation != Replace():
            units["change"] = perturbation._phrase
    return units


def _common_units(curves: Sequence[Curve], quantity: str) -> dict[str, str]:
    """`_units` for all curves together, with a phrase such as "norms differ" where they differ."""
    units_by_curve = [_units(curve, quantity) for curve in curves]
    common = {}
    for units in units_by_curve:
        for setting, phrase in units.items():
            is_shared = all(other.get(setting) == phrase for other in units_by_curve)
            common[setting] = phrase if is_shared else f"{_PLURALS[setting]} differ"
    return common
