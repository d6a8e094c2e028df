"""The sentence with which a study opens if some of its fits failed."""

from stabexp.analysis import failures
from stabexp.analysis.failures import FailedSize
from stabexp.analysis.results import Study
from stabexp.report import words


def of_study(study: Study) -> list[str]:
    """One line, or none if every fit worked."""
    sizes = failures.by_size(study)
    if not sizes:
        return []
    names_learners = len(study.info["learners"]) > 1
    # The list may be cut short, so the worst come first.
    sizes.sort(key=lambda size: (-size.failed_trials / size.trials, -size.n))
    places = words.listing(_place(size, names_learners) for size in sizes)
    text = (
        f"Fits failed {places}. The numbers describe only the fits that worked, and a failure is "
        "no sign of stability."
    )
    if not all(size.has_distance for size in sizes):
        text += " A size at which no pair worked has no distance."
    return [text]


def _place(size: FailedSize, names_learner: bool) -> str:
    where = (
        f"{size.failed_trials:,} of {size.trials:,} trials" if size.failed_trials else "the pilot"
    )
    whose = f" of {size.learner}" if names_learner else ""
    return f"in {where}{whose} at n = {size.n:,}"
