"""Where a study's fits failed, from its stored tables."""

from typing import NamedTuple

import pandas as pd

from stabexp.analysis.results import Study
from stabexp.engine.trials import BASE_FIT


class FailedSize(NamedTuple):
    """One learner at one size at which some fit failed."""

    learner: str
    n: int
    failed_trials: (
        int  # with a failed fit on the sample or a neighbour; 0 if only the pilot had one
    )
    trials: int
    has_distance: bool  # whether any pair worked


def _failed_fits(study: Study) -> pd.DataFrame:
    return study.failures[study.failures["phase"] != "quantity"]


def learners(study: Study) -> set[str]:
    """The learners whose numbers describe only the fits that worked."""
    return set(_failed_fits(study)["learner"])


def by_size(study: Study) -> list[FailedSize]:
    keys = ["learner", "n"]
    fitted_samples = study.samples.groupby(keys).size()
    measured_pairs = study.pairs.groupby(keys).size()
    sizes = []
    for (learner, n), fits in _failed_fits(study).groupby(keys, sort=False):
        in_trials = fits[fits["phase"] == "trial"]
        failed_samples = int((in_trials["pair"] == BASE_FIT).sum())
        sizes.append(
            FailedSize(
                learner=learner,
                n=n,
                failed_trials=in_trials["trial"].nunique(),
                trials=failed_samples + int(fitted_samples.get((learner, n), 0)),
                has_distance=(learner, n) in measured_pairs.index,
            )
        )
    return sizes
