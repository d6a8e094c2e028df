"""A pipeline that ends in a recognised model, measured at that model's exact solution.

The steps before the model are really fitted on each sample, whatever they are. The model is then
minimised on their output, as if it stood alone.
"""

import copy
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition, seeding
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import Minimised
from stabexp.adapters.pipelines import Divided, Preprocessing, divide
from stabexp.adapters.readers import READERS
from stabexp.adapters.recognised import Recognised
from stabexp.adapters.weights import weights_only_last_step
from stabexp.data import rows
from stabexp.errors import FitNote, Unsupported, one_line


def warn_of_changed_columns() -> None:
    warnings.warn(
        "Some changed samples give the model other columns than the whole sample does, as when a "
        "category or a word occurs in one row only. A fit that lacks such a column treats it as "
        "its own steps do: an ignored category or word adds nothing to the score",
        FitNote,
        stacklevel=2,
    )


class LastStep(NamedTuple):
    """A pipeline's model by itself, and the rows that it may meet as the steps prepare them."""

    learner: Learner  # as its own solver runs
    population: list[Sample]


def ends_in_recognised_model(estimator: Estimator) -> bool:
    """Whether it is a pipeline in which some steps come before a model in `READERS`."""
    divided = divide(estimator)
    return divided is not None and type(divided.model) in READERS


def last_step_of(learner: Learner, population: list[Sample]) -> LastStep | Unsupported:
    """For a learner that `ends_in_recognised_model`. It fits the steps once, on all the rows."""
    if learner.weights is not None and not weights_only_last_step(learner.estimator):
        return Unsupported(recognition.ROUTED_WEIGHTS)
    preprocessing, _ = _divided(learner.seeded(0))
    X, y = rows.join(population)
    # Warnings and errors show in the real fits, where they are reported.
    with warnings.catch_warnings(action="ignore"), seeding.global_seed(0):
        try:
            columns = preprocessing.fit_transform(X, y)
        except Exception as error:  # it is someone else's code
            return Unsupported(f"the steps before its model failed ({one_line(error, 120)})")
    model = _divided(learner.estimator).model
    alone = Recognised(model, learner.target, [(columns, y)])
    return LastStep(alone.weighted(learner.weights), [(columns, y)])


class Preprocessed(Learner):
    """It fits the pipeline's steps, and gives their output to `last_step`, its model's adapter.

    A fit is linear in the columns of its own fitted steps, which are its `encoder`.
    """

    def __init__(self, pipeline: Learner, population: list[Sample], last_step: Minimised) -> None:
        """`pipeline` is the adapter of the whole pipeline as it runs."""
        super().__init__(pipeline.estimator, pipeline.target, population)
        self.last_step = last_step
        self.weights = pipeline.weights
        self.notes = last_step.notes
        self._as_it_runs = pipeline
        # Other steps may have a seed or a tolerance of their own, whose noise is then measured.
        self.is_exact = _divided(self.estimator).preprocessing.is_repeatable
        self.needs_global_seed = not self.is_exact

    @property
    def can_vary(self) -> bool:
        return not self.is_exact

    def solver_values(self, n: int) -> float:
        return self.last_step.solver_values(n)

    def as_it_runs(self) -> Learner:
        return self if self.last_step.exact is True else self._as_it_runs

    def for_refits(self, seed: int, y: Array) -> Estimator:
        pipeline = self.seeded(seed)
        # Only the model's tolerance is tightened, since the steps are measured as they run.
        vars(_divided(pipeline).model).update(vars(self.last_step.for_refits(seed, y)))
        return pipeline

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        pipeline = self.seeded(seed, reseed=reseed)
        preprocessing = _divided(pipeline).preprocessing
        columns = preprocessing.fit_transform(X, y)
        last_step = self.last_step.on_other_columns(columns.shape[1]).weighted(self.weights)
        start = self._start(preprocessing, columns.shape[1])
        if start is not None:
            last_step = last_step.near(start)
        inner = last_step.fit(columns, y, seed)
        if isinstance(inner, ModelFit):
            return ModelFit(_with_model(pipeline, inner.model), self.target, X, y)

        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            assert inner.to_estimator
            return _with_model(pipeline, inner.to_estimator(coef, intercepts, error))

        def encode_twice(X: Features) -> Features:
            return inner.columns(preprocessing(X))

        encoder = preprocessing if inner.encoder is None else encode_twice
        return replace(inner, encoder=encoder, to_estimator=to_estimator, model=None)

    def _start(self, preprocessing: Preprocessing, width: int) -> LinearFits | None:
        """The nearby fit, moved to these columns by their names. A new column starts at 0."""
        nearby = self.nearby
        if nearby is None or not isinstance(nearby.encoder, Preprocessing):
            return None
        names = preprocessing.names
        nearby_names = nearby.encoder.names
        if names is None or nearby_names is None:
            has_same_width = width == nearby.coef.shape[2]
            if not has_same_width:
                warn_of_changed_columns()
            return replace(nearby, encoder=None) if has_same_width else None
        positions = nearby_names.get_indexer(names)
        if len(names) != len(nearby_names) or (positions < 0).any():
            warn_of_changed_columns()
        coef = np.where(positions >= 0, nearby.coef[..., positions], 0.0)
        return replace(nearby, coef=coef, encoder=None)


def _divided(pipeline: Estimator) -> Divided:
    divided = divide(pipeline)
    assert divided
    return divided


def _with_model(pipeline: Estimator, fitted_model: Estimator) -> Estimator:
    """A copy of the pipeline, whose steps are fitted, with this model at its end."""
    whole = copy.deepcopy(pipeline)
    vars(_divided(whole).model).update(vars(fitted_model))
    return whole
