"""How many replacements of each row `influence` draws by default."""

import numpy as np

from stabexp.adapters.fits import LinearFits
from stabexp.adapters.learner import Learner
from stabexp.analysis.remarks import Remarks
from stabexp.data.changes import Replacements
from stabexp.data.table import Table
from stabexp.execution.guard import Failure, attempt, guarded

FEWEST_DRAWS = 5
_SECONDS = 2.0  # what more draws may cost in all, by the adapter's formula


def default_draws(learner: Learner, table: Table, remarks: Remarks) -> int:
    """As many as a fast path makes affordable, and at least `FEWEST_DRAWS`.

    The number depends on the whole table and not on the rows that are ranked, so that a row has
    the same distance whichever others are ranked.
    """
    n = len(table)
    seconds_per_draw = n * learner.neighbour_cost(n, table.X.shape[-1])
    affordable = int(_SECONDS / seconds_per_draw)
    if affordable <= FEWEST_DRAWS:
        return FEWEST_DRAWS
    with guarded():  # it also drops the warnings, which the run's own fits repeat
        takes_batches = attempt(lambda: _takes_batches(learner, table), seed=0)
    if isinstance(takes_batches, Failure):
        remarks.caution(
            f"A test of the fast refits failed ({takes_batches.message}), so each row meets only "
            f"{FEWEST_DRAWS} replacements and not {min(affordable, n - 1):,}. Pass draws for more."
        )
        return FEWEST_DRAWS
    return affordable if takes_batches else FEWEST_DRAWS


def _takes_batches(learner: Learner, table: Table) -> bool:
    """Try one replacement, since an adapter may decline its fast path once it has seen the fit."""
    first_row = np.array([[0]])
    last_row = np.array([[len(table) - 1]])
    probe = Replacements(first_row, table.X, table.y, picks=last_row)
    fit = learner.fit(table.X, table.y, 0)
    if not isinstance(fit, LinearFits):
        return False
    return learner.neighbours(fit, table.X, table.y, probe) is not None
