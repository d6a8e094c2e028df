"""What a learner minimises. Solvers, bounds, forecasts and standard errors all read this."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from stabexp._types import Array
from stabexp.theory.kernels import Kernel
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty

# A weight for each label, or weights that give the classes equal counts or equal total weights.
ClassWeight: TypeAlias = Mapping[object, float] | Literal["balanced", "balanced_by_weight"] | None


class Intercept(enum.Enum):
    NONE = "none"
    FREE = "free"  # it is not penalised
    PENALISED = "penalised"  # it is the coefficient of a constant feature, as in liblinear


@dataclass(frozen=True)
class FeatureMap:
    """How a row x becomes the features z in which the model is linear. By default z is x."""

    centres: bool = False  # each sample's column means are subtracted
    scales: bool = False  # the columns are divided by each sample's standard deviations
    kernel: Kernel | None = None  # z is the feature vector of this kernel
    unused_columns: tuple[int, ...] = ()  # these are constant or aliased, and get no coefficient

    @property
    def has_scaler(self) -> bool:
        """Whether the map is fitted to each sample, as a StandardScaler is."""
        return self.centres or self.scales


@dataclass(frozen=True)
class Objective:
    """The weighted mean of loss(⟨h, z⟩ + b, y) over the sample, plus the penalty on h.

    With `sums_losses` the weighted sum takes the place of the mean, as in scikit-learn's `Ridge`.
    The penalty then counts for less as the sample grows; `at_size` gives the paper's λ for it.
    """

    loss: Loss
    penalty: Penalty
    intercept: Intercept = Intercept.NONE
    features: FeatureMap = field(default_factory=FeatureMap)
    sums_losses: bool = False
    class_weight: ClassWeight = None  # multiplies each row's own weight
    intercept_scaling: float = 1.0  # the value of the constant feature of a penalised intercept

    @property
    def lam(self) -> float:
        return self.penalty.lam

    @property
    def is_penalised(self) -> bool:
        return self.lam > 0 or self.penalty.l1 > 0

    @property
    def is_plain(self) -> bool:
        """Whether this is the paper's regularised ERM: penalised, on x itself, no intercept."""
        if self.penalty.l1 or self.loss.has_several_scores:
            return False
        has_extras = self.intercept is not Intercept.NONE or self.class_weight is not None
        return self.lam > 0 and not has_extras and self.features == FeatureMap()

    @property
    def has_offset(self) -> bool:
        """Whether the score at x = 0 can differ from 0, through an intercept or a centring."""
        return self.intercept is not Intercept.NONE or self.features.centres

    def at_size(self, total_weight: float) -> "Objective":
        """The objective with the same minimiser on samples of this size, stated as a mean."""
        if not self.sums_losses:
            return self
        penalty = replace(
            self.penalty, lam=self.lam / total_weight, l1=self.penalty.l1 / total_weight
        )
        return replace(self, penalty=penalty, sums_losses=False)

    def without_columns(self, columns: Array) -> "Objective":
        """The same objective, in which these columns get no coefficient."""
        features = replace(self.features, unused_columns=tuple(columns.tolist()))
        return replace(self, features=features)

    def with_explicit_features(
        self, landmarks: Array
    ) -> tuple["Objective", Callable[[Array], Array]]:
        """Restate a kernel and a penalised intercept as ordinary columns.

        Returns the restated objective, and the function from rows to its columns. A kernel's
        columns are exact only on the `landmarks`. An objective with a scaler stays as it is.
        """
        if self.features.has_scaler:
            return self, lambda X: X
        kernel = self.features.kernel
        kernel_columns = None if kernel is None else kernel.feature_map(landmarks)
        has_constant = self.intercept is Intercept.PENALISED

        def columns(X: Array) -> Array:
            if kernel_columns is not None:
                X = kernel_columns(X)
            if has_constant:
                X = np.column_stack([X, np.full(len(X), self.intercept_scaling)])
            return X

        restated = replace(
            self,
            intercept=Intercept.NONE if has_constant else self.intercept,
            features=replace(self.features, kernel=None),
        )
        return restated, columns
