"""Where the worst-case search may look: inside declared bounds, or among given rows.

An example is one row of numbers, which `examples` turns into what the learner takes.
"""

import math
from typing import TypeAlias

import numpy as np
import pandas as pd

from stabexp._types import Array, Sample
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.engine.source import Source


class Ball:
    """‖x‖ ≤ B with |y| ≤ Y, or with any class. An example is x/B, then y/Y or a class's index."""

    def __init__(self, source: Source, target: Target, rng: np.random.Generator) -> None:
        self.source, self.rng, self.d = source, rng, source.d
        self.classes = target.classes[0] if target.classes else None

    def examples(self, atoms: Array) -> Sample:
        X, template = atoms[:, :-1] * self.source.feature_bound, self.source.population[0]
        if isinstance(template, pd.DataFrame):
            X = pd.DataFrame(X, columns=template.columns)
        if self.classes is None:
            return X, atoms[:, -1] * self.source.target_bound
        return X, self.classes[atoms[:, -1].astype(int)]

    def typical(self, count: int) -> Array:
        X, y = self.source.draw(count, self.rng)
        last = (
            y / self.source.target_bound
            if self.classes is None
            else np.searchsorted(self.classes, y)
        )
        return np.column_stack([rows.dense(X) / self.source.feature_bound, last])

    def extreme(self, count: int, active: int) -> Array:
        rng, atoms = self.rng, np.zeros((count, self.d + 1))
        x = rng.standard_normal((count, active))
        length = np.where(rng.random(count) < 0.6, 1, 10 ** rng.uniform(-2, 0, count))
        atoms[:, :active] = x * (length / np.linalg.norm(x, axis=1))[:, None]
        atoms[:, -1] = rng.choice([-1, 1] if self.classes is None else len(self.classes), count)
        return atoms

    def moved(self, atom: Array, active: int, scale: float) -> Array:
        rng, atom, kind = self.rng, atom.copy(), self.rng.random()
        x, length = atom[:-1], float(np.linalg.norm(atom[:-1]))
        if kind < 0.15 and self.classes is None:
            atom[-1] = np.clip(atom[-1] + 2 * scale * rng.standard_normal(), -1, 1)
        elif kind < 0.15 and self.classes is not None:
            atom[-1] = (atom[-1] + rng.integers(1, len(self.classes))) % len(self.classes)
        elif kind < 0.4:
            x *= math.exp(scale * rng.standard_normal())
        else:
            x[:active] += scale * max(length, 0.01) * rng.standard_normal(active) / active**0.5
            if kind < 0.8 and length:  # a pure turn
                x *= length / np.linalg.norm(x)
        x /= max(np.linalg.norm(x), 1)
        return atom

    def mirrored(self, atom: Array, active: int) -> Array:
        atom = atom.copy()
        atom[:active] *= self.rng.choice([-1, 1], active)
        return atom


class Rows:
    """The rows of a table, or of a large draw. An example is a row's position."""

    d = 1

    def __init__(self, source: Source, rng: np.random.Generator) -> None:
        (self.X, self.y), self.rng = source.population, rng

    def examples(self, atoms: Array) -> Sample:
        return rows.take(self.X, atoms[:, 0]), self.y[atoms[:, 0]]

    def typical(self, count: int) -> Array:
        return self.rng.integers(len(self.y), size=(count, 1))

    def extreme(self, count: int, active: int) -> Array:
        return self.typical(count)

    def moved(self, atom: Array, active: int, scale: float) -> Array:
        return self.mirrored(atom, active)

    def mirrored(self, atom: Array, active: int) -> Array:
        return np.asarray(self.typical(1)[0])


Domain: TypeAlias = Ball | Rows


def domain_of(source: Source, target: Target, rng: np.random.Generator) -> Domain:
    bounded = 0 < source.feature_bound < math.inf
    bounded = bounded and (bool(target.classes) or 0 < source.target_bound < math.inf)
    if source.table is None and bounded and not source.is_sparse and source.population[1].ndim == 1:
        return Ball(source, target, rng)
    return Rows(source, rng)
