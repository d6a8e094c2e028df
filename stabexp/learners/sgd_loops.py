"""The compiled loops of SGD: `descend` for one run, and `descend_twins` for many side by side.

A twin is the same run on a sample in which some rows are replaced. Twins that run side by side each
take one lane, the last axis of their arrays, so that one vector instruction serves several of them.

Both loops do the same operations in the same order, without fast-math, so a twin equals its plain
refit to the last bit. That matters at the hinge's kink, where a rounding would change a step.

For each visit to a row x, both make the update  target ← decay·target − scale·slope·x.  In plain
SGD the target is h, and this is the whole step. With batches or momentum the target is the batch's
gradient, which the visits add up (decay = 1, scale = −1) before the step is taken.
"""

from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.compiled import (
    compiled,
    compiled_without_refcounts,
    slope_at,
    slopes_at,
    users_slope_at,
    users_slopes_at,
)
from stabexp.learners.lanes import VECTOR_LANES, prefetch, update_and_score

_TWINS_PER_BLOCK = 64  # they advance together, and their weights stay in the first-level cache
_PREFETCH_DISTANCE = 3  # how many visits ahead a row is fetched into the cache
_CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 8
_CACHE_LINE_FLOATS = _CACHE_LINE_BYTES // _FLOAT_BYTES

# A state has the shape (layers, d) for one run, and (layers, d, lanes) for twins.
_LAYERS = 4
_WEIGHTS, _ITERATE_SUM, _VELOCITY, _BATCH_GRADIENT = range(_LAYERS)


class RunSpec(NamedTuple):
    """A sample and a `Descent`, as the arrays and numbers that compiled code can take."""

    X: Array
    y: Array
    stream: Array
    steps: Array
    checkpoints: Array  # the numbers of steps after which a record is made, in rising order
    loss_index: int  # the position of the loss in LOSSES, if it is built in
    tau: float
    lam: float
    radius: float
    batch: int
    momentum: float
    sums_iterates: bool  # a record is then the sum of the iterates so far, and otherwise h
    callback_id: int = 0  # for a user's loss, the `id` of its callback from `user_slope.py`


@compiled
def descend(run: RunSpec) -> Array:
    """Run SGD from h = 0, and return its records, with the shape (checkpoints, d)."""
    d = run.X.shape[1]
    state = np.zeros((_LAYERS, d))
    records = np.empty((len(run.checkpoints), d))
    recorded_layer = _ITERATE_SUM if run.sums_iterates else _WEIGHTS
    steps_done = 0
    for m in range(len(run.checkpoints)):
        _advance(state, run, steps_done, run.checkpoints[m])
        steps_done = run.checkpoints[m]
        for j in range(d):
            records[m, j] = state[recorded_layer, j]
    return records


@compiled
def _advance(state: Array, run: RunSpec, start: int, stop: int) -> None:
    """Take the steps start, …, stop − 1 of one run, changing its state in place."""
    X, y, stream, steps, _, loss_index, tau, lam, radius, batch, momentum, sums_iterates, _ = run
    callback_id = run.callback_id
    h = state[_WEIGHTS]
    iterate_sum = state[_ITERATE_SUM]
    velocity = state[_VELOCITY]
    gradient = state[_BATCH_GRADIENT]
    d = len(h)
    is_plain = batch == 1 and momentum == 0
    target = h if is_plain else gradient

    for t in range(start, stop):
        batch_start = t * batch
        batch_stop = min((t + 1) * batch, len(stream))
        if is_plain:
            scale = steps[t]
            decay = 1 - 2 * lam * steps[t]
        else:
            scale = -1.0
            decay = 1.0

        for visit in range(batch_start, batch_stop):
            i = stream[visit]
            score = 0.0
            for j in range(d):
                score += X[i, j] * h[j]
            if callback_id:
                scaled_slope = scale * users_slope_at(callback_id, score, y[i])
            else:
                scaled_slope = scale * slope_at(loss_index, tau, score, y[i])
            for j in range(d):
                target[j] = decay * target[j] - scaled_slope * X[i, j]

        if not is_plain:
            row_weight = 1 / (batch_stop - batch_start)
            for j in range(d):
                penalised_gradient = row_weight * gradient[j] + 2 * lam * h[j]
                velocity[j] = momentum * velocity[j] + penalised_gradient
                h[j] -= steps[t] * velocity[j]
                gradient[j] = 0.0

        if radius < np.inf:
            squared_norm = 0.0
            for j in range(d):
                squared_norm += h[j] * h[j]
            shrinkage = min(radius / np.sqrt(squared_norm), 1.0)
            for j in range(d):
                h[j] *= shrinkage

        if sums_iterates:
            for j in range(d):
                iterate_sum[j] += h[j]


@compiled
def descend_twins(
    records: Array,
    run: RunSpec,
    order: Array,
    rows: Array,
    X_new: Array,
    y_new: Array,
    shared_steps: Array,
) -> None:
    """Run the twins, and write the records of twin k into records[order[k]].

    Twin k has (X_new[k, r], y_new[k, r]) in the place of row rows[k, r]. It equals the unchanged
    run for the first shared_steps[k] steps, which visit none of those rows. The twins must come
    sorted by that number, so that each block of them can start from the unchanged run's state.

    `records` has the shape (twins, checkpoints, d). It must hold the unchanged run's records on
    entry, since those before a block's start are not written.
    """
    n, d = run.X.shape
    twin_count, rows_per_twin = rows.shape
    recorded_layer = _ITERATE_SUM if run.sums_iterates else _WEIGHTS
    unchanged_state = np.zeros((_LAYERS, d))
    unchanged_steps_done = 0

    # These say which twins of the present block replace a row; `_advance_twins` describes them.
    slot_of_row = np.full(n, -1)
    replacements = np.empty((_TWINS_PER_BLOCK * rows_per_twin, _TWINS_PER_BLOCK), dtype=np.int32)

    for block_start in range(0, twin_count, _TWINS_PER_BLOCK):
        block_stop = min(block_start + _TWINS_PER_BLOCK, twin_count)
        block_size = block_stop - block_start
        steps_done = shared_steps[block_start]
        _advance(unchanged_state, run, unchanged_steps_done, steps_done)
        unchanged_steps_done = steps_done

        vector_count = (block_size + VECTOR_LANES - 1) // VECTOR_LANES
        state = _aligned_zero_state(d, vector_count * VECTOR_LANES)
        for k in range(block_size):
            for layer in range(_LAYERS):
                for j in range(d):
                    state[layer, j, k] = unchanged_state[layer, j]

        replacements.fill(-1)
        slots_used = 0
        for k in range(block_size):
            for r in range(rows_per_twin):
                i = rows[block_start + k, r]
                if slot_of_row[i] < 0:
                    slot_of_row[i] = slots_used
                    slots_used += 1
                replacements[slot_of_row[i], k] = r

        X_block = X_new[block_start:block_stop]
        y_block = y_new[block_start:block_stop]
        for m in range(len(run.checkpoints)):
            checkpoint = run.checkpoints[m]
            if checkpoint > steps_done:
                _advance_twins(
                    state, run, steps_done, checkpoint, slot_of_row, replacements, X_block, y_block
                )
                steps_done = checkpoint
                for k in range(block_size):
                    for j in range(d):
                        records[order[block_start + k], m, j] = state[recorded_layer, j, k]

        for twin in range(block_start, block_stop):
            for r in range(rows_per_twin):
                slot_of_row[rows[twin, r]] = -1


@compiled
def _advance_twins(
    state: Array,
    run: RunSpec,
    start: int,
    stop: int,
    slot_of_row: Array,
    replacements: Array,
    X_new: Array,
    y_new: Array,
) -> None:
    """Do what `_advance` does, for a block of twins with one in each lane.

    slot_of_row[i] is −1 if no twin of the block replaces row i. Otherwise, with
    r = replacements[slot_of_row[i], k], twin k has (X_new[k, r], y_new[k, r]) in the place of that
    row, or keeps the row if r is −1. A twin that replaces the visited row takes part in the shared
    update with a slope of 0, and is then updated with its new row.
    """
    X, y, stream, steps, _, loss_index, tau, lam, radius, batch, momentum, sums_iterates, _ = run
    callback_id = run.callback_id
    H = state[_WEIGHTS]
    iterate_sum = state[_ITERATE_SUM]
    velocity = state[_VELOCITY]
    gradient = state[_BATCH_GRADIENT]
    d, lanes = H.shape
    scores = np.empty(lanes)
    scaled_slopes = np.empty(lanes)
    new_row_slopes = np.empty(lanes)
    is_plain = batch == 1 and momentum == 0
    target = H if is_plain else gradient
    last_visit = len(stream) - 1
    scores_are_current = False

    for t in range(start, stop):
        batch_start = t * batch
        batch_stop = min((t + 1) * batch, len(stream))
        if is_plain:
            scale = steps[t]
            decay = 1 - 2 * lam * steps[t]
        else:
            scale = -1.0
            decay = 1.0

        for visit in range(batch_start, batch_stop):
            i = stream[visit]
            slot = slot_of_row[i]
            twins_to_check = len(X_new) if slot >= 0 else 0

            # The rows come in random order, so the processor cannot foresee which is next.
            upcoming = stream[min(visit + _PREFETCH_DISTANCE, last_visit)]
            for j in range(0, d + _CACHE_LINE_FLOATS - 1, _CACHE_LINE_FLOATS):
                prefetch(X, upcoming * d + j)
            prefetch(y, upcoming)
            prefetch(slot_of_row, upcoming)

            if not scores_are_current:
                _score_twins(H, scores, X, i)
            if callback_id:  # either call overwrites each score with its slope
                users_slopes_at(callback_id, scores, y[i])
            else:
                slopes_at(loss_index, tau, scores, y[i])
            for k in range(lanes):
                scaled_slopes[k] = scores[k] * scale

            for k in range(twins_to_check):
                r = replacements[slot, k]
                if r >= 0:
                    score = 0.0
                    for j in range(d):
                        score += X_new[k, r, j] * H[j, k]
                    scaled_slopes[k] = 0.0
                    if callback_id:
                        slope = users_slope_at(callback_id, score, y_new[k, r])
                    else:
                        slope = slope_at(loss_index, tau, score, y_new[k, r])
                    new_row_slopes[k] = scale * slope

            next_row = stream[min(visit + 1, last_visit)]
            update_and_score(target, scores, scaled_slopes, decay, X, i, next_row)

            for k in range(twins_to_check):
                r = replacements[slot, k]
                if r >= 0:
                    for j in range(d):
                        target[j, k] -= new_row_slopes[k] * X_new[k, r, j]

            # The next row's scores hold only if the shared update was the last change to H.
            scores_are_current = is_plain and slot < 0 and radius == np.inf

        if not is_plain:
            row_weight = 1 / (batch_stop - batch_start)
            step = steps[t]
            for j in range(d):
                for k in range(lanes):
                    penalised_gradient = row_weight * gradient[j, k] + 2 * lam * H[j, k]
                    velocity[j, k] = momentum * velocity[j, k] + penalised_gradient
                    H[j, k] -= step * velocity[j, k]
                    gradient[j, k] = 0.0

        if radius < np.inf:
            _project_twins(H, scores, radius)

        if sums_iterates:
            for j in range(d):
                for k in range(lanes):
                    iterate_sum[j, k] += H[j, k]


@compiled_without_refcounts
def _score_twins(H: Array, scores: Array, X: Array, i: int) -> None:
    """Set scores[k] = ⟨X[i], H[:, k]⟩ for each lane k."""
    d, lanes = H.shape
    for k in range(lanes):
        scores[k] = 0.0
    # Four features go in each pass, to save loads and stores of the scores.
    unrolled = d - d % 4
    for j in range(0, unrolled, 4):
        x0, x1, x2, x3 = X[i, j], X[i, j + 1], X[i, j + 2], X[i, j + 3]
        h0, h1, h2, h3 = H[j], H[j + 1], H[j + 2], H[j + 3]
        for k in range(lanes):
            scores[k] = scores[k] + x0 * h0[k] + x1 * h1[k] + x2 * h2[k] + x3 * h3[k]
    for j in range(unrolled, d):
        x = X[i, j]
        h = H[j]
        for k in range(lanes):
            scores[k] += x * h[k]


@compiled
def _project_twins(H: Array, scratch: Array, radius: float) -> None:
    """Project each column of H on the ball of this radius, overwriting `scratch`.

    `scratch` holds each lane's squared norm, and then the factor by which that lane shrinks.
    """
    d, lanes = H.shape
    for k in range(lanes):
        scratch[k] = 0.0
    for j in range(d):
        for k in range(lanes):
            scratch[k] += H[j, k] * H[j, k]
    for k in range(lanes):
        scratch[k] = min(radius / np.sqrt(scratch[k]), 1.0)
    for j in range(d):
        for k in range(lanes):
            H[j, k] *= scratch[k]


@compiled
def _aligned_zero_state(d: int, lanes: int) -> Array:
    """A state of zeros for twins, whose memory starts on a cache line."""
    size = _LAYERS * d * lanes
    buffer = np.zeros(size + _CACHE_LINE_FLOATS)
    bytes_to_next_line = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES
    start = bytes_to_next_line // _FLOAT_BYTES
    return buffer[start : start + size].reshape(_LAYERS, d, lanes)
