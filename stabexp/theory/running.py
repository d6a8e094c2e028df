"""The corrected Proposition 4 along a run of SGD: its bound if the run had stopped earlier."""

import numpy as np

from stabexp._types import Array
from stabexp.theory.sgd import (
    Descent,
    SgdConstants,
    cap_expansion,
    expansion_factors,
    solve_backward_recursion,
)


def running_bound(run: Descent, limits: SgdConstants, n: int, rows: Array, ends: Array) -> Array:
    """Bound the distance between a run and each of its twins after each of `ends` steps.

    A twin is the same run on a sample with some rows replaced. `rows` lists them, with the shape
    (twins, replaced rows). The result is the sum of their α_i, with the shape (twins, ends).
    """
    # The recursion runs once for each distinct replaced row, and that row's number is its slot.
    distinct_rows, twin_slots = np.unique(rows, return_inverse=True)
    slot_count = len(distinct_rows)
    slot_of_row = np.full(n, -1, dtype=np.int32)
    slot_of_row[distinct_rows] = np.arange(slot_count)

    stream_slots = slot_of_row[run.stream]
    visits = np.flatnonzero(stream_slots >= 0)
    visit_slots = stream_slots[visits]
    visit_steps = visits // run.batch
    batch_sizes = np.minimum(len(run.stream) - visit_steps * run.batch, run.batch)

    recursion = _DistanceRecursion(run, expansion_factors(run, limits.s), ends)

    def accumulate_over_visits(per_step: Array) -> Array:
        gains = per_step[visit_steps] / batch_sizes
        return recursion.solve(gains, visit_steps, visit_slots, slot_count)

    bounds = accumulate_over_visits(run.steps)  # shape (ends, slots), in units of 2G
    if run.regime == "non-smooth":
        # The steps on other rows add to the squared distance. For averaged iterates the root is
        # taken last, which is valid since the mean of the roots is at most the root of the mean.
        squared_steps = run.steps**2
        all_steps = np.arange(len(run.steps))
        single_slot = np.zeros_like(all_steps)
        squares_of_all_rows = recursion.solve(squared_steps, all_steps, single_slot, slot_count=1)
        squares_of_other_rows = squares_of_all_rows - accumulate_over_visits(squared_steps)
        bounds += np.sqrt(np.maximum(squares_of_other_rows, 0))

    by_twin = bounds.T[twin_slots.reshape(rows.shape)]  # shape (twins, replaced rows, ends)
    return np.asarray(2 * limits.G * by_twin.sum(axis=1))


class _DistanceRecursion:
    """Solves d_t = ρ_t·d_{t−1} + gain_t for many slots at once, when few of the gains are not 0.

    The steps are cut into segments, at the `ends` and at the starts of their averaging windows.
    Each gain is carried to the end of its own segment, and the recursion then runs over the
    segments. So the work for a row does not grow with the steps at which it is not visited.
    """

    def __init__(self, run: Descent, rho: Array, ends: Array) -> None:
        self.ends = ends
        self.window_starts = run.window_starts(ends) if run.average else None
        if self.window_starts is None:
            self.segment_ends = ends
        else:
            self.segment_ends = np.setdiff1d([ends, self.window_starts], [0])
        first_steps = np.append(0, self.segment_ends[:-1])
        last_steps = self.segment_ends - 1

        next_rho = np.roll(rho, -1)
        next_rho[last_steps] = 0  # so that no product runs on into the next segment

        # What a gain of 1 at each step adds to d at the end of its segment.
        if (rho == 1).all():
            self.step_to_end = np.ones(len(rho))
        else:
            is_last_step = np.zeros(len(rho))
            is_last_step[last_steps] = 1
            self.step_to_end = cap_expansion(solve_backward_recursion(is_last_step, next_rho))
        # The same for a d of 1 just before each segment.
        self.start_to_end = rho[first_steps] * self.step_to_end[first_steps]

        if run.average:
            # What those two add to the sum of d over the segment.
            self.step_to_sum = cap_expansion(solve_backward_recursion(np.ones(len(rho)), next_rho))
            self.start_to_sum = rho[first_steps] * self.step_to_sum[first_steps]

    def solve(self, gains: Array, steps: Array, slots: Array, slot_count: int) -> Array:
        """d at each end, or its mean over that end's window, with the shape (ends, slots).

        Slot slots[k] gains gains[k] at the step steps[k].
        """
        segments = np.searchsorted(self.segment_ends, steps, side="right")
        cells = segments * slot_count + slots
        cell_count = len(self.segment_ends) * slot_count

        def sum_by_segment_and_slot(step_weights: Array) -> Array:
            sums = np.bincount(cells, weights=gains * step_weights[steps], minlength=cell_count)
            return sums.astype(float).reshape(-1, slot_count)

        at_segment_ends = self._across_segments(sum_by_segment_and_slot(self.step_to_end))
        if self.window_starts is None:
            return at_segment_ends

        segment_sums = sum_by_segment_and_slot(self.step_to_sum)
        segment_sums[1:] += self.start_to_sum[1:, None] * at_segment_ends[:-1]
        first_segments = np.searchsorted(self.segment_ends, self.window_starts, side="right")
        last_segments = np.searchsorted(self.segment_ends, self.ends)
        window_sums = _window_sums(segment_sums, first_segments, last_segments)
        window_lengths = self.ends - self.window_starts
        return np.asarray(window_sums / window_lengths[:, None])

    def _across_segments(self, segment_gains: Array) -> Array:
        """d at the end of each segment. Both arrays have the shape (segments, slots)."""
        slot_count = segment_gains.shape[1]
        # One call of `carried` serves all slots, laid end to end. It runs backwards, so each slot's
        # segments are reversed, and a factor of 0 at the first segment keeps the slots apart.
        factors = np.append(0, self.start_to_end[1:])
        flat_factors = np.tile(factors[::-1], slot_count)
        flat_gains = segment_gains[::-1].T.ravel()
        flat_distances = solve_backward_recursion(flat_gains, flat_factors)
        return cap_expansion(flat_distances.reshape(slot_count, -1).T[::-1])


def _window_sums(values: Array, firsts: Array, lasts: Array) -> Array:
    """The sum of the rows firsts[k], …, lasts[k] of `values`, for each k. Neither index may fall.

    A difference of cumulative sums would round a bound that has decayed down to 0. Instead, the
    windows that share a row, the pivot, are summed outwards from it, so nothing is subtracted.
    """
    sums = np.empty((len(firsts), values.shape[1]))
    start = 0
    while start < len(firsts):
        pivot = lasts[start]
        stop = int(np.searchsorted(firsts, pivot, side="right"))
        from_pivot = np.cumsum(values[pivot : lasts[stop - 1] + 1], axis=0)
        earlier_rows = values[firsts[start] : pivot][::-1]
        no_rows = np.zeros_like(values[:1])
        before_pivot = np.cumsum(np.vstack([no_rows, earlier_rows]), axis=0)
        group = slice(start, stop)
        sums[group] = before_pivot[pivot - firsts[group]] + from_pivot[lasts[group] - pivot]
        start = stop
    return sums
