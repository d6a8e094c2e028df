"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Rows of features as the user gave them: an array, a DataFrame or a sparse matrix.
Features: TypeAlias = Any
Sample: TypeAlias = tuple[Features, Array]
