"""Where the worst-case search may look: inside declared bounds, or among given rows.

The search holds each example as a code, which is one row of numbers. A domain draws codes, varies
them, and decodes them into the X and y that the learner takes.
"""

import math
from typing import Protocol

import numpy as np
import pandas as pd

from stabexp._types import Array, Sample
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.engine.source import Source

_CHANCE_ON_BOUNDARY = 0.6  # that an extreme example has ‖x‖ = B

# One uniform draw picks a local move: the first whose limit lies above the draw. A draw above all
# the limits gives a free step, which changes both the direction and the length of x.
_CHANGE_TARGET_BELOW = 0.15
_RESCALE_BELOW = 0.4
_ROTATE_BELOW = 0.8

_LEAST_STEP_LENGTH = 0.01  # a step is relative to ‖x‖, but an x near 0 must still move


class Domain(Protocol):
    """The examples that the search may use. Only the first `active` features of one may vary."""

    d: int  # the number of features in a code

    def decode(self, codes: Array) -> Sample: ...

    def typical(self, count: int) -> Array:
        """The codes of `count` examples from the distribution."""

    def extreme(self, count: int, active: int) -> Array:
        """The codes of `count` examples that are likely to move a learner far."""

    def moved(self, code: Array, active: int, scale: float) -> Array:
        """The code after a random local move, whose size is about `scale`."""

    def mirrored(self, code: Array, active: int) -> Array:
        """The code of a random counterpart, to be exchanged with this example."""


class BallDomain:
    """All examples with ‖x‖ ≤ B, and with |y| ≤ Y or any class.

    A code holds x/B, followed by y/Y or by the index of the class.
    """

    def __init__(self, source: Source, target: Target, rng: np.random.Generator) -> None:
        self.source = source
        self.rng = rng
        self.d = source.d
        self.classes = target.classes[0] if target.classes else None

    def decode(self, codes: Array) -> Sample:
        X = codes[:, :-1] * self.source.feature_bound
        population_X, _ = self.source.population
        if isinstance(population_X, pd.DataFrame):
            X = pd.DataFrame(X, columns=population_X.columns)
        if self.classes is None:
            return X, codes[:, -1] * self.source.target_bound
        return X, self.classes[codes[:, -1].astype(int)]

    def typical(self, count: int) -> Array:
        X, y = self.source.draw(count, self.rng)
        target_codes: Array
        if self.classes is None:
            target_codes = y / self.source.target_bound
        else:
            target_codes = np.searchsorted(self.classes, y)
        return np.column_stack([rows.dense(X) / self.source.feature_bound, target_codes])

    def extreme(self, count: int, active: int) -> Array:
        directions = self.rng.standard_normal((count, active))
        is_on_boundary = self.rng.random(count) < _CHANCE_ON_BOUNDARY
        inner_lengths = 10 ** self.rng.uniform(-2, 0, count)
        lengths = np.where(is_on_boundary, 1, inner_lengths)

        codes = np.zeros((count, self.d + 1))
        codes[:, :active] = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None]
        if self.classes is None:
            codes[:, -1] = self.rng.choice([-1, 1], count)
        else:
            codes[:, -1] = self.rng.choice(len(self.classes), count)
        return codes

    def moved(self, code: Array, active: int, scale: float) -> Array:
        code = code.copy()
        x = code[:-1]  # a view, so changing x changes the code
        length = float(np.linalg.norm(x))
        move = self.rng.random()
        if move < _CHANGE_TARGET_BELOW:
            code[-1] = self._moved_target(code[-1], scale)
        elif move < _RESCALE_BELOW:
            x *= math.exp(scale * self.rng.standard_normal())
        else:
            step_size = scale * max(length, _LEAST_STEP_LENGTH)
            x[:active] += step_size * self.rng.standard_normal(active) / active**0.5
            if move < _ROTATE_BELOW and length != 0:
                x *= length / np.linalg.norm(x)
        x /= max(np.linalg.norm(x), 1)  # back into the ball
        return code

    def _moved_target(self, target_code: float, scale: float) -> float:
        if self.classes is None:
            return float(np.clip(target_code + 2 * scale * self.rng.standard_normal(), -1, 1))
        shift = self.rng.integers(1, len(self.classes))
        return float((target_code + shift) % len(self.classes))

    def mirrored(self, code: Array, active: int) -> Array:
        code = code.copy()
        code[:active] *= self.rng.choice([-1, 1], active)
        return code


class RowDomain:
    """The rows of a table, or of a large draw. A code holds the position of a row.

    Rows have no geometry here, so every move goes to another random row.
    """

    d = 1

    def __init__(self, source: Source, rng: np.random.Generator) -> None:
        self.X, self.y = source.population
        self.rng = rng

    def decode(self, codes: Array) -> Sample:
        positions = codes[:, 0]
        return rows.take(self.X, positions), self.y[positions]

    def typical(self, count: int) -> Array:
        return self.rng.integers(len(self.y), size=(count, 1))

    def extreme(self, count: int, active: int) -> Array:
        return self.typical(count)

    def moved(self, code: Array, active: int, scale: float) -> Array:
        return self._random_code()

    def mirrored(self, code: Array, active: int) -> Array:
        return self._random_code()

    def _random_code(self) -> Array:
        return np.asarray(self.typical(1)[0])


def domain_of(source: Source, target: Target, rng: np.random.Generator) -> Domain:
    """The ball for a bounded, dense distribution with one target; otherwise the data's rows."""
    has_bounded_features = 0 < source.feature_bound < math.inf
    has_bounded_target = bool(target.classes) or 0 < source.target_bound < math.inf
    is_dense_distribution = source.table is None and not source.is_sparse
    if is_dense_distribution and has_bounded_features and has_bounded_target:
        _, y = source.population
        if y.ndim == 1:
            return BallDomain(source, target, rng)
    return RowDomain(source, rng)
