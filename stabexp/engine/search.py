"""The search for the sample, the position and the replacement that move a learner most.

Extreme samples repeat a few distinct examples, so a candidate is a short list of examples and an
assignment of positions to them. Random starts are improved by hill climbing, and the budget goes
to the better ones by successive halving. The search only fits the learner, so it suits any learner.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stabexp._types import Array
from stabexp.adapters.learner import Learner
from stabexp.data.changes import Replacements
from stabexp.engine.domains import domain_of
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source
from stabexp.errors import RunError
from stabexp.execution.guard import Failure
from stabexp.norms.space import Space

BUDGET_PER_START = 5  # so a fifth of the budget goes to random starts
_SURVIVORS = (12, 4, 2, 1)  # the candidates in each round; the rounds share the rest equally

# The places in `_Candidate.codes`.
_LEAVING = 0
_ENTERING = 1
_FIRST_FILLER = 2

_CHANCE_OF_TYPICAL_START = 0.15
_CHANCE_OF_ANOTHER_FEATURE = 0.02  # that a move of an example makes one more feature active

# One uniform draw picks a move: the first whose limit lies above the draw. A draw above all the
# limits moves one example locally.
_NEW_POSITION_BELOW = 0.06
_REASSIGN_BELOW = 0.16
_MIRROR_BELOW = 0.24


@dataclass(frozen=True)
class MeasuredPair:
    """A fitted sample, one replacement in it, and the distance between the two fits."""

    base: FittedSample
    change: Replacements
    distance: float
    error: float


@dataclass(frozen=True)
class _Candidate:
    """A sample and one replacement in it."""

    codes: Array  # of the example that leaves, the one that enters, and those that fill the sample
    assignment: Array  # for each position of the sample, the place of its example in `codes`
    position: int  # where the replacement happens; the leaving example sits there
    active: int  # how many features the moves may use
    score: float = -math.inf


def search(learner: Learner, space: Space, source: Source, n: int, budget: int) -> MeasuredPair:
    """Try `budget` pairs of samples, and return the pair whose fits are furthest apart."""
    searcher = _Searcher(learner.for_search(), space, source, n)
    starts = max(budget // BUDGET_PER_START, 1)
    candidates = [searcher.scored(searcher.random_start()) for _ in range(starts)]
    if not any(candidate.score > -math.inf for candidate in candidates):
        # A learner may fail on every extreme sample.
        candidates = [searcher.scored(searcher.typical_start())]

    for survivors in _SURVIVORS:
        best = sorted(candidates, key=lambda candidate: -candidate.score)[:survivors]
        steps = (budget - starts) // (len(_SURVIVORS) * len(best))
        candidates = [searcher.climb(candidate, steps) for candidate in best]

    pair = searcher.measure(candidates[0])
    if isinstance(pair, Failure):
        raise RunError(f"Every fit of the search failed ({pair.message}). Check the learner.")
    return pair


class _Searcher:
    """Makes, moves and scores the candidates for one learner at one sample size."""

    def __init__(self, learner: Learner, space: Space, source: Source, n: int) -> None:
        self.learner = learner
        self.space = space
        self.n = n
        self.rng = stream(source.seed, "search", n)
        self.seed = fit_seed(source.seed, "search", n)
        self.domain = domain_of(source, learner.target, self.rng)

    def measure(self, candidate: _Candidate) -> MeasuredPair | Failure:
        """Use plain refits, so that anyone who refits the witness gets the same number."""
        assignment = candidate.assignment.copy()
        assignment[candidate.position] = _LEAVING
        X, y = self.domain.decode(candidate.codes[assignment])
        X_new, y_new = self.domain.decode(candidate.codes[[_ENTERING]])
        change = Replacements(np.array([[candidate.position]]), X_new, y_new)

        base = fit_sample(self.learner, self.space, X, y, self.seed)
        if isinstance(base, Failure):
            return base
        neighbour = fit_sample(self.learner, self.space, *change.apply(X, y, 0), self.seed)
        if isinstance(neighbour, Failure):
            return neighbour
        distance, error = base.gap_to(neighbour)
        return MeasuredPair(base, change, distance, error)

    def scored(self, candidate: _Candidate) -> _Candidate:
        pair = self.measure(candidate)
        if isinstance(pair, Failure):
            return replace(candidate, score=-math.inf)
        # The error is subtracted, or the search would seek out the solver's worst case.
        return replace(candidate, score=pair.distance - np.nan_to_num(pair.error))

    def typical_start(self) -> _Candidate:
        """A sample from the distribution, with an example of its own at each position."""
        codes = self.domain.typical(_FIRST_FILLER + self.n)
        assignment = _FIRST_FILLER + np.arange(self.n)
        return _Candidate(codes, assignment, self._random_position(), self.domain.d)

    def random_start(self) -> _Candidate:
        """Usually a sample that repeats one to three extreme examples, in few features."""
        if self.rng.random() < _CHANCE_OF_TYPICAL_START:
            return self.typical_start()
        d = self.domain.d
        active = min(int(self.rng.choice([1, 2, 2, 3, d])), d)
        fillers = int(self.rng.choice([1, 1, 2, 3]))
        codes = self.domain.extreme(_FIRST_FILLER + fillers, active)
        shares = self.rng.dirichlet(np.ones(fillers))
        assignment = _FIRST_FILLER + self.rng.choice(fillers, size=self.n, p=shares)
        return _Candidate(codes, assignment, self._random_position(), active)

    def climb(self, best: _Candidate, steps: int) -> _Candidate:
        """Try `steps` random moves in turn, and keep each one that does not lower the score."""
        for _ in range(steps):
            proposal = self.scored(self._moved(best))
            if proposal.score >= best.score:
                best = proposal
        return best

    def _moved(self, candidate: _Candidate) -> _Candidate:
        move = self.rng.random()
        if move < _NEW_POSITION_BELOW:
            return replace(candidate, position=self._random_position())
        if move < _REASSIGN_BELOW:
            return self._reassigned(candidate)

        active = candidate.active
        if self.rng.random() < _CHANCE_OF_ANOTHER_FEATURE:
            active = min(active + 1, self.domain.d)
        scale = 10 ** self.rng.uniform(-2, 0.2)
        filler = candidate.assignment[self._random_position()]
        example = self.rng.choice([_LEAVING, _ENTERING, filler])

        codes = candidate.codes.copy()
        if move < _MIRROR_BELOW:  # make one of the exchanged examples a mirror image of the other
            example = self.rng.integers(2)
            partner = _ENTERING if example == _LEAVING else _LEAVING
            codes[example] = self.domain.mirrored(codes[partner], active)
        else:
            codes[example] = self.domain.moved(codes[example], active, scale)
        return replace(candidate, codes=codes, active=active)

    def _reassigned(self, candidate: _Candidate) -> _Candidate:
        """Give one example some positions. Their number is log-uniform, from one to all."""
        count = int((self.n + 1) ** self.rng.random())
        positions = self.rng.choice(self.n, size=count, replace=False)
        assignment = candidate.assignment.copy()
        assignment[positions] = self.rng.integers(len(candidate.codes))
        return replace(candidate, assignment=assignment)

    def _random_position(self) -> int:
        return int(self.rng.integers(self.n))
