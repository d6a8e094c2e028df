"""The search for the sample, the position and the replacement that move a learner most.

Extreme samples repeat a few distinct examples, so a candidate is a short list of examples and an
assignment of positions to them. Random starts are improved by random local moves, and the budget
goes to the better ones by successive halving. It needs fits and nothing else.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stabexp._types import Array
from stabexp.adapters.learner import Learner
from stabexp.data.changes import Replacements
from stabexp.engine.domains import Domain, domain_of
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source
from stabexp.errors import RunError
from stabexp.execution.guard import Failure
from stabexp.norms.space import Space


@dataclass(frozen=True)
class Found:
    base: FittedSample
    change: Replacements
    distance: float
    error: float


@dataclass(frozen=True)
class _Candidate:
    atoms: Array  # the first leaves the sample, the second enters it
    assignment: Array
    row: int
    active: int  # how many coordinates the moves may use
    score: float = -math.inf


def search(learner: Learner, space: Space, source: Source, n: int, budget: int) -> Found:
    """Try `budget` pairs of samples, and return the pair whose fits are furthest apart."""
    searcher = _Searcher(learner, space, source, n)
    starts = max(budget // 5, 1)
    pool = [searcher.scored(searcher.start()) for _ in range(starts)]
    if not any(candidate.score > -math.inf for candidate in pool):  # extreme samples may all fail
        pool = [searcher.scored(searcher.ordinary())]
    for survivors in (12, 4, 2, 1):
        pool = sorted(pool, key=lambda candidate: -candidate.score)[:survivors]
        pool = [searcher.climb(c, (budget - starts) // (4 * len(pool))) for c in pool]
    found = searcher.evaluate(pool[0])
    if isinstance(found, Failure):
        raise RunError(f"Every fit of the search failed ({found.message}). Check the learner.")
    return found


class _Searcher:
    def __init__(self, learner: Learner, space: Space, source: Source, n: int) -> None:
        self.learner, self.space, self.n = learner, space, n
        self.rng, self.seed = stream(source.seed, "search", n), fit_seed(source.seed, "search", n)
        self.domain: Domain = domain_of(source, learner.target, self.rng)

    def evaluate(self, candidate: _Candidate) -> Found | Failure:
        """By plain refits, so that anyone who refits the witness gets the same number."""
        assignment = candidate.assignment.copy()
        assignment[candidate.row] = 0
        X, y = self.domain.examples(candidate.atoms[assignment])
        change = Replacements(
            np.array([[candidate.row]]), *self.domain.examples(candidate.atoms[1:2])
        )
        base = fit_sample(self.learner, self.space, X, y, self.seed)
        if isinstance(base, Failure):
            return base
        other = fit_sample(self.learner, self.space, *change.apply(X, y, 0), self.seed)
        return other if isinstance(other, Failure) else Found(base, change, *base.gap_to(other))

    def scored(self, candidate: _Candidate) -> _Candidate:
        found = self.evaluate(candidate)
        # Less its error, or the search would seek out the solver's worst case.
        score = (
            -math.inf if isinstance(found, Failure) else found.distance - np.nan_to_num(found.error)
        )
        return replace(candidate, score=score)

    def ordinary(self) -> _Candidate:
        n, atoms = self.n, self.domain.typical(self.n + 2)
        return _Candidate(atoms, np.arange(2, n + 2), int(self.rng.integers(n)), self.domain.d)

    def start(self) -> _Candidate:
        rng, n, d = self.rng, self.n, self.domain.d
        if rng.random() < 0.15:
            return self.ordinary()
        active, kinds = min(int(rng.choice([1, 2, 2, 3, d])), d), int(rng.choice([1, 1, 2, 3]))
        atoms = self.domain.extreme(2 + kinds, active)
        assignment = 2 + rng.choice(kinds, size=n, p=rng.dirichlet(np.ones(kinds)))
        return _Candidate(atoms, assignment, int(rng.integers(n)), active)

    def climb(self, best: _Candidate, steps: int) -> _Candidate:
        for _ in range(steps):
            tried = self.scored(self._move(best))
            best = tried if tried.score >= best.score else best
        return best

    def _move(self, now: _Candidate) -> _Candidate:
        rng, n, kind = self.rng, self.n, self.rng.random()
        if kind < 0.06:
            return replace(now, row=int(rng.integers(n)))
        if kind < 0.16:  # hand some positions, from one to all, to another example
            assignment = now.assignment.copy()
            some = rng.choice(n, size=int((n + 1) ** rng.random()), replace=False)
            assignment[some] = rng.integers(len(now.atoms))
            return replace(now, assignment=assignment)
        active = min(now.active + (rng.random() < 0.02), self.domain.d)
        atoms, scale = now.atoms.copy(), 10 ** rng.uniform(-2, 0.2)
        which = rng.choice([0, 1, now.assignment[rng.integers(n)]])
        if kind < 0.24:  # start one of the swapped pair from the other
            which = rng.integers(2)
            atoms[which] = self.domain.mirrored(atoms[1 - which], active)
        else:
            atoms[which] = self.domain.moved(atoms[which], active, scale)
        return replace(now, atoms=atoms, active=active)
