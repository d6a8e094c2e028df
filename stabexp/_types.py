"""Type names shared by every layer."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]

# Rows of features, in the container that the user chose. Learners get them in that container.
Features: TypeAlias = Array | pd.DataFrame | sparse.sparray | sparse.spmatrix

# The features and the targets of some rows.
Sample: TypeAlias = tuple[Features, Array]

# What a public function takes as X, y, points, groups or weights, before it is checked.
DataLike: TypeAlias = ArrayLike | pd.DataFrame | pd.Series | sparse.sparray | sparse.spmatrix

# What a public function takes as `rng`.
SeedLike: TypeAlias = int | np.integer[Any] | np.random.Generator | np.random.SeedSequence | None


class Estimator(Protocol):
    """A scikit-learn-compatible model, fitted or not."""

    def fit(self, X: Any, y: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    def predict(self, X: Any, /) -> Any: ...

    # Its settings and its fitted attributes differ from class to class.
    def __getattr__(self, name: str) -> Any: ...


# What a public function takes as a learner: an estimator, its class, a function of the sample size
# n that returns an estimator, or the name of a preset.
LearnerLike: TypeAlias = Estimator | type[Estimator] | Callable[[int], Estimator] | str
