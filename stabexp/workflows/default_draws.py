"""How many replacements of each row `influence` draws by default."""

import contextlib
import warnings

import numpy as np

from stabexp.adapters.fits import LinearFits
from stabexp.adapters.learner import Learner
from stabexp.data.changes import Replacements
from stabexp.data.table import Table

FEWEST_DRAWS = 5
_SECONDS = 2.0  # what more draws may cost in all, by the adapter's formula


def default_draws(learner: Learner, table: Table) -> int:
    """As many as a fast path makes affordable, and at least `FEWEST_DRAWS`.

    The number depends on the whole table and not on the rows that are ranked, so that a row has
    the same distance whichever others are ranked.
    """
    n = len(table)
    seconds_per_draw = n * learner.neighbour_cost(n, table.X.shape[-1])
    affordable = int(_SECONDS / seconds_per_draw)
    if affordable > FEWEST_DRAWS and _takes_batches(learner, table):
        return affordable
    return FEWEST_DRAWS


def _takes_batches(learner: Learner, table: Table) -> bool:
    """Try one replacement, since an adapter may decline its fast path once it has seen the fit."""
    first_row = np.array([[0]])
    last_row = np.array([[len(table) - 1]])
    probe = Replacements(first_row, table.X, table.y, picks=last_row)
    # The run makes this fit again, and reports it if it fails or warns. The run also calls the
    # fast path whatever is answered here, and `FittedSample.batch` reports an error in it. An error
    # that only this one replacement provokes goes unreported, and leaves the fewest draws.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        fit = learner.fit(table.X, table.y, 0)
        if isinstance(fit, LinearFits):
            return learner.neighbours(fit, table.X, table.y, probe) is not None
    return False
