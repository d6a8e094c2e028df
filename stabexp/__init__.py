"""Measure how stable a learning algorithm is. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stabexp._version import __version__
from stabexp.errors import InputError, RunError, StabilityWarning

if TYPE_CHECKING:
    from stabexp.analysis.claims import Claim
    from stabexp.analysis.combining import combine
    from stabexp.analysis.quantities import Quantity
    from stabexp.analysis.results import Distances, Flip, Influence, Study, Witness
    from stabexp.data.files.read import read_table
    from stabexp.data.perturbations import Remove, Replace
    from stabexp.data.synthetic import SyntheticClassification, SyntheticOneHot, SyntheticRegression
    from stabexp.data.table import Table
    from stabexp.engine.pair import Pair
    from stabexp.learners.rerm import RERMClassifier, RERMRegressor
    from stabexp.learners.sgd import LinearSGDClassifier, LinearSGDRegressor
    from stabexp.report.loading import load
    from stabexp.report.plotting import plot
    from stabexp.report.store import save
    from stabexp.theory.claims import Context
    from stabexp.theory.stability import Problem, Stability
    from stabexp.theory.user_loss import Loss
    from stabexp.workflows.flip import flip_sign
    from stabexp.workflows.forecast import forecast
    from stabexp.workflows.influence import influence
    from stabexp.workflows.measure import measure
    from stabexp.workflows.neighbours import remove_one, replace_one
    from stabexp.workflows.trajectory import trajectory
    from stabexp.workflows.worst_case import worst_case

__all__ = [
    "Claim",
    "Context",
    "Distances",
    "Flip",
    "Influence",
    "InputError",
    "LinearSGDClassifier",
    "LinearSGDRegressor",
    "Loss",
    "Pair",
    "Problem",
    "Quantity",
    "RERMClassifier",
    "RERMRegressor",
    "Remove",
    "Replace",
    "RunError",
    "Stability",
    "StabilityWarning",
    "Study",
    "SyntheticClassification",
    "SyntheticOneHot",
    "SyntheticRegression",
    "Table",
    "Witness",
    "__version__",
    "combine",
    "flip_sign",
    "forecast",
    "influence",
    "load",
    "measure",
    "plot",
    "read_table",
    "remove_one",
    "replace_one",
    "save",
    "trajectory",
    "worst_case",
]

# Each module with its public names, separated by spaces. A name is imported on first use, so that
# `stabexp --help` does not wait for scikit-learn.
_NAMES_BY_MODULE = {
    "analysis.claims": "Claim",
    "analysis.combining": "combine",
    "analysis.quantities": "Quantity",
    "analysis.results": "Distances Flip Influence Study Witness",
    "data.files.read": "read_table",
    "data.perturbations": "Remove Replace",
    "data.synthetic": "SyntheticClassification SyntheticOneHot SyntheticRegression",
    "data.table": "Table",
    "engine.pair": "Pair",
    "learners.rerm": "RERMClassifier RERMRegressor",
    "learners.sgd": "LinearSGDClassifier LinearSGDRegressor",
    "report.plotting": "plot",
    "report.loading": "load",
    "report.store": "save",
    "theory.claims": "Context",
    "theory.stability": "Problem Stability",
    "theory.user_loss": "Loss",
    "workflows.flip": "flip_sign",
    "workflows.forecast": "forecast",
    "workflows.influence": "influence",
    "workflows.measure": "measure",
    "workflows.neighbours": "remove_one replace_one",
    "workflows.trajectory": "trajectory",
    "workflows.worst_case": "worst_case",
}


def __getattr__(name: str) -> Any:
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            value = getattr(import_module(f"stabexp.{module_name}"), name)
            globals()[name] = value  # later uses find it without this function
            return value
    raise AttributeError(f"module 'stabexp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
