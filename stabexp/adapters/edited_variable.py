"""What an imputer and an encoder would learn from one variable, after each of many edits."""

from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.adapters.traced_columns import UNKNOWN, Encoding, Variable


class EditedValues:
    """A sample's `values`, in which edit j replaces those at rows[j] by entering[j].

    `rows` has the shape (edits, k), and `entering` (edits, k) or (edits, 0). NaN is a missing
    value. A statistic has one entry for each edit, and means nothing if no value is left.
    """

    def __init__(self, values: Array, rows: Array, entering: Array) -> None:
        self.values = values
        self.rows = rows
        self.leaving = values[rows]
        self.entering = entering

    @cached_property
    def missing_count(self) -> Array:
        gained = np.isnan(self.entering).sum(axis=1)
        lost = np.isnan(self.leaving).sum(axis=1)
        return np.asarray(np.isnan(self.values).sum() + gained - lost)

    @cached_property
    def observed_count(self) -> Array:
        size = len(self.values) + self.entering.shape[1] - self.rows.shape[1]
        return np.asarray(size - self.missing_count)

    def mean(self, present_mean: float) -> Array:
        gained = np.nansum(self.entering - present_mean, axis=1)
        lost = np.nansum(self.leaving - present_mean, axis=1)
        return np.asarray(present_mean + (gained - lost) / np.maximum(self.observed_count, 1))

    def median(self) -> Array:
        """An edit of k rows moves the middle by a few k places, so only those are sorted again."""
        order = np.argsort(self.values)  # NaN comes last
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        observed = np.count_nonzero(~np.isnan(self.values))
        margin = 2 * self.rows.shape[1] + 2
        low = max(observed // 2 - margin, 0)
        high = min(observed // 2 + margin, observed)

        middle = np.tile(self.values[order[low:high]], (len(self.rows), 1))
        leaving_ranks = ranks[self.rows]
        is_in_middle = (low <= leaving_ranks) & (leaving_ranks < high)
        middle[np.nonzero(is_in_middle)[0], leaving_ranks[is_in_middle] - low] = np.nan
        candidates = np.sort(np.hstack([middle, self.entering]), axis=1)

        below = low - (leaving_ranks < low).sum(axis=1)
        count = np.maximum(self.observed_count, 1)
        places = np.column_stack([(count - 1) // 2, count // 2]) - below[:, None]
        return np.asarray(np.take_along_axis(candidates, places, axis=1).mean(axis=1))

    def mode(self) -> Array:
        """The most frequent value, and the smallest one in a tie."""
        levels, counts = self._tally
        # An edit takes from at most k values, so the mode is among the k + 1 best or is new.
        best_first = np.argsort(-np.where(np.isnan(levels), 0, counts), kind="stable")
        leaders = np.tile(levels[best_first[: self.rows.shape[1] + 1]], (len(self.rows), 1))
        candidates = np.sort(np.hstack([leaders, self.entering]), axis=1)
        candidate_counts = np.where(np.isnan(candidates), 0, self.counts_of(candidates))
        winners = candidate_counts.argmax(axis=1)
        return np.asarray(candidates[np.arange(len(winners)), winners])

    def counts_of(self, wanted: Array) -> Array:
        """How often the values wanted[j] occur after edit j. Each occurs in some row or edit."""
        levels, counts = self._tally
        edit_offsets = len(levels) * np.arange(len(self.rows))[:, None]
        wanted_levels = np.searchsorted(levels, wanted)
        wanted_keys = wanted_levels + edit_offsets

        def occurrences(values: Array) -> Array:
            keys = np.sort(np.searchsorted(levels, values) + edit_offsets, axis=None)
            return np.searchsorted(keys, wanted_keys, "right") - np.searchsorted(keys, wanted_keys)

        change = occurrences(self.entering) - occurrences(self.leaving)
        return np.asarray(counts[wanted_levels] + change)

    @cached_property
    def _tally(self) -> tuple[Array, Array]:
        """The distinct values of the sample and the edits in order, and their present counts."""
        levels = np.unique(np.append(self.values, self.entering))
        return levels, np.bincount(np.searchsorted(levels, self.values), minlength=len(levels))


class EditedVariable:
    """One variable after each edit. The arguments after it are those of `EditedValues`.

    Attributes
    ----------
    fills : what then stands for a missing value.
    is_modelled : whether the refitted preprocessing has no new column, gives each column its old
        meaning, and accepts the rows that left. If not, only a real refit can say what happens.
    loses_column : whether a one-hot column or an indicator goes, since no row is left for it.
    """

    def __init__(self, variable: Variable, values: Array, rows: Array, entering: Array) -> None:
        self.variable = variable
        self.is_modelled = np.asarray(~np.isinf(entering).any(axis=1))
        self.loses_column = np.zeros(len(rows), dtype=bool)
        self.fills = np.full(len(rows), variable.fill)
        edited = EditedValues(values, rows, np.where(np.isinf(entering), 0, entering))
        if variable.imputation:
            self._impute(edited, variable.imputation.strategy)
            if variable.imputation.adds_indicator:
                self._indicate(edited)
        if variable.encoding:
            self._encode(edited, variable.encoding)

    def _impute(self, edited: EditedValues, strategy: str) -> None:
        has_values = edited.observed_count > 0
        self.is_modelled &= has_values
        if strategy == "mean":
            self.fills[has_values] = edited.mean(self.variable.fill)[has_values]
        elif strategy == "median":
            self.fills[has_values] = edited.median()[has_values]
        elif strategy == "most_frequent":
            self.fills[has_values] = edited.mode()[has_values]

    def _indicate(self, edited: EditedValues) -> None:
        if np.isnan(edited.values).any():
            self.loses_column |= edited.missing_count == 0
        else:
            self.is_modelled &= edited.missing_count == 0

    def _encode(self, edited: EditedValues, encoding: Encoding) -> None:
        if not self.variable.has_learned_fill:
            # A constant is a category like any other. A learned fill is one that occurs anyway.
            values = np.nan_to_num(edited.values, nan=self.variable.fill)
            entering = np.nan_to_num(edited.entering, nan=self.variable.fill)
            edited = EditedValues(values, edited.rows, entering)
        elif (edited.values == UNKNOWN).any():  # several categories share this code and its count
            self.is_modelled[:] = False
        self.is_modelled &= (edited.entering != UNKNOWN).all(axis=1)
        if not encoding.is_learned:
            return

        vanishes = (edited.counts_of(edited.leaving) == 0) & ~np.isnan(edited.leaving)
        loses_level = vanishes.any(axis=1)
        self.loses_column |= loses_level
        if not encoding.ignores_unknown:
            self.is_modelled &= ~loses_level
        if encoding.dropped is not None:
            self.is_modelled &= ~(vanishes & (edited.leaving == encoding.dropped)).any(axis=1)
        if encoding.dropped is not None or encoding.drops_if_binary:
            # With two levels left the encoder may start to drop one, and with one it may stop.
            # A level that several rows lose counts several times here, which errs on the safe side.
            levels_left = len(encoding.levels) - vanishes.sum(axis=1)
            self.is_modelled &= ~loses_level | (levels_left > 2)
