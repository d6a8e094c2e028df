"""`combine`: several studies as one."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from stabexp.analysis.remarks import incomparable
from stabexp.analysis.results import Study
from stabexp.analysis.tables import STUDY_TABLES
from stabexp.errors import InputError


def combine(studies: Mapping[str, Study]) -> Study:
    """Join several studies, to save or to plot them together. Each keeps its own verdicts.

    Parameters
    ----------
    studies : dict of str to Study
        The studies by their labels. A study's only learner takes the label as its name, and
        several learners become "label, name".

    Returns
    -------
    Study
        All their tables stacked. So are `extras` that share a name.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], trials=9)
    >>> stabexp.combine({"one": study, "two": study}).rates["learner"].unique().tolist()
    ['one', 'two']
    """
    if not isinstance(studies, Mapping) or not all(isinstance(s, Study) for s in studies.values()):
        raise InputError("combine takes a dict from labels to results of measure.")
    if not studies:
        raise InputError("combine needs at least one study.")
    info = _joined_info(studies)
    tables = {name: _joined_table(studies, name) for name in STUDY_TABLES}
    return Study(info=info, extras=_joined_extras(studies), **tables)


def _new_names(label: str, study: Study) -> dict[str, str]:
    """Map the name of each of a study's learners to its name in the combined study."""
    learners = study.info["learners"]
    if len(learners) > 1:
        return {name: f"{label}, {name}" for name in learners}
    return dict.fromkeys(learners, str(label))


def _joined_table(studies: Mapping[str, Study], table_name: str) -> pd.DataFrame:
    tables = []
    for label, study in studies.items():
        table = getattr(study, table_name)
        tables.append(table.assign(learner=table["learner"].map(_new_names(label, study))))
    # An empty table could change the dtypes of the others.
    with_rows = [table for table in tables if len(table)]
    return pd.concat(with_rows if with_rows else tables[:1], ignore_index=True)


def _joined_info(studies: Mapping[str, Study]) -> dict[str, Any]:
    learners = _joined_learners(studies)
    new_cautions = [
        caution
        for caution in incomparable(learners)
        if not any(caution in study.cautions for study in studies.values())
    ]
    infos = [study.info for study in studies.values()]
    shared_settings = {
        name: value
        for name, value in infos[0]["settings"].items()
        if all(info["settings"].get(name) == value for info in infos)
    }
    seeds = {info["seed"] for info in infos}
    norms = dict.fromkeys(learner_info["norm"] for learner_info in learners.values())
    parts = {}
    for label, study in studies.items():
        parts[str(label)] = {key: study.info[key] for key in ("settings", "seed", "data")}
    return {
        "settings": shared_settings,
        "seed": infos[0]["seed"] if len(seeds) == 1 else None,
        "norm": ", ".join(norms),
        "data": None,
        "learners": learners,
        "parts": parts,
        "versions": infos[0]["versions"],
        "quantities": _joined_quantities(infos),
        "notes": _labelled_remarks(studies, "notes") + new_cautions,
        "cautions": _labelled_remarks(studies, "cautions") + new_cautions,
    }


def _joined_learners(studies: Mapping[str, Study]) -> dict[str, Any]:
    """What each study records of its learners, under their new names.

    A learner's "path" lists the labels that make up its name, the outermost first.
    """
    learners: dict[str, Any] = {}
    for label, study in studies.items():
        new_names = _new_names(label, study)
        if learners.keys() & new_names.values():
            raise InputError(f"The label {label!r} gives a learner a name twice. Change it.")
        for name, learner_info in study.info["learners"].items():
            path = [str(label)]
            if len(new_names) > 1:
                path += learner_info["path"]
            learners[new_names[name]] = learner_info | {"path": path}
    return learners


def _labelled_remarks(studies: Mapping[str, Study], key: str) -> list[str]:
    remarks = []
    for label, study in studies.items():
        remarks += [f"{label}: {text}" for text in study.info[key]]
    return remarks


def _joined_quantities(infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    quantities: dict[str, Any] = {}
    for info in infos:
        for name, description in info.get("quantities", {}).items():
            if quantities.setdefault(name, description) != description:
                raise InputError(
                    f"Two different quantities are named {name!r}. Rename one, and measure it "
                    "again."
                )
    return quantities


def _joined_extras(studies: Mapping[str, Study]) -> dict[str, pd.DataFrame]:
    tables_by_name: dict[str, dict[str, pd.DataFrame]] = {}
    for label, study in studies.items():
        for name, table in study.extras.items():
            tables_by_name.setdefault(name, {})[str(label)] = table
    return {name: _stacked(tables) for name, tables in tables_by_name.items()}


def _stacked(table_of_study: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack users' tables of one name, with the label of each one's study in the first column."""
    tables = list(table_of_study.values())
    if len(tables) == 1:
        return tables[0]
    label_column = "study"
    while any(label_column in table for table in tables):
        label_column += "_"
    stacked = pd.concat(table_of_study, names=[label_column]).reset_index(level=0)
    if all(isinstance(table.index, pd.RangeIndex) and not table.index.name for table in tables):
        return stacked.reset_index(drop=True)  # these indices only count the rows
    return stacked
