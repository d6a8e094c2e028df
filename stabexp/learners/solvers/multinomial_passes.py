"""Exact passes over some examples, for a batch of changes (moves, K, D) of the parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import dots

_SAFE_SHIFT = 30.0  # smaller shifts keep each sum of exponentials far from overflow and underflow


class _Tile(NamedTuple):
    """What some moves do to some examples."""

    moves: slice
    examples: slice
    probability_changes: Array  # (moves, K, examples)
    spreads: Array  # (moves, examples)


class Examples:
    """The `columns` (D, n) and their `log_probabilities` (K, n), or those at some `positions`.

    Each pass also returns the largest spread that each move gives an example's scores.
    """

    def __init__(
        self, columns: Array, log_probabilities: Array, positions: Array | slice = slice(None)
    ) -> None:
        self.positions = positions
        self.columns = np.ascontiguousarray(columns[:, positions])
        self.log_probabilities = np.ascontiguousarray(log_probabilities[:, positions])
        self.probabilities = np.exp(self.log_probabilities)
        self._places = np.full(columns.shape[1], -1)  # of each position among these examples
        self._places[positions] = np.arange(self.columns.shape[1])

    def squared_changes(self, changes: Array) -> tuple[Array, Array]:
        """For each move, the sum of the squared changes of all the probabilities."""
        squares = np.zeros(len(changes))
        spreads = np.zeros(len(changes))
        for tile in self._tiles(changes):
            differences = tile.probability_changes.reshape(len(tile.spreads), -1)
            squares[tile.moves] += dots(differences, differences)
            spreads[tile.moves] = np.maximum(spreads[tile.moves], tile.spreads.max(axis=1))
        return squares, spreads

    def gradient_changes(
        self, changes: Array, weights: Array, leaving: Array
    ) -> tuple[Array, Array]:
        """For each move, the change (K, D) of the gradient of Σ weight·loss.

        The rows at the positions `leaving` (moves, k) count in it, but not in the largest spread.
        """
        weighted_rows = np.ascontiguousarray((self.columns * weights[self.positions]).T)
        leaving_places = self._places[leaving]
        gradients = np.zeros(changes.shape)
        spreads = np.zeros(len(changes))
        for tile in self._tiles(changes):
            rows = weighted_rows[tile.examples]
            summed = tile.probability_changes.reshape(-1, len(rows)) @ rows
            gradients[tile.moves] += summed.reshape(-1, *changes.shape[1:])

            places = leaving_places[tile.moves] - tile.examples.start
            is_in_tile = (places >= 0) & (places < len(rows))
            tile.spreads[is_in_tile.nonzero()[0], places[is_in_tile]] = 0
            spreads[tile.moves] = np.maximum(spreads[tile.moves], tile.spreads.max(axis=1))
        return gradients, spreads

    def _tiles(self, changes: Array) -> Iterator[_Tile]:
        """A tile stays in the processor's cache, and has enough moves for a fast matrix product."""
        count, classes, width = changes.shape
        n = self.columns.shape[1]
        examples_at_once = max(min(n, 2**12 // classes), 1)
        moves_at_once = 2**16 // (classes * examples_at_once)
        for first_move in range(0, count, moves_at_once):
            moves = slice(first_move, first_move + moves_at_once)
            stacked = changes[moves].reshape(-1, width)
            for first_example in range(0, n, examples_at_once):
                examples = slice(first_example, first_example + examples_at_once)
                values = stacked @ self.columns[:, examples]
                values = values.reshape(-1, classes, values.shape[1])
                highest = values.max(axis=1)
                lowest = values.min(axis=1)
                values += self.log_probabilities[:, examples]
                if not max(highest.max(), -lowest.min()) < _SAFE_SHIFT:
                    values -= values.max(axis=1, keepdims=True)
                np.exp(values, out=values)
                values *= 1 / values.sum(axis=1, keepdims=True)
                values -= self.probabilities[:, examples]
                yield _Tile(moves, examples, values, highest - lowest)
