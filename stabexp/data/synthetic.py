"""Synthetic distributions in which ‖x‖ ≤ B and |y| ≤ Y hold by construction, with no clipping."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from stabexp._types import Array, SeedLike
from stabexp.errors import check_count, check_number


class Support(NamedTuple):
    """Every example that a finite distribution can give, and the probability of each."""

    X: Array
    y: Array
    probabilities: Array


def _on_sphere(n: int, d: int, radius: float, condition: float, rng: np.random.Generator) -> Array:
    """Gaussian vectors of shape (n, d), rescaled to length `radius`.

    Before the rescaling, the variances of the coordinates fall geometrically to 1/`condition`.
    """
    X = rng.standard_normal((n, d))
    if condition != 1:
        X *= np.geomspace(1, condition**-0.5, d)
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    X *= (radius / lengths)[:, None]
    return X


def _check_settings(d: int, noise: float, condition: float, feature_bound: float) -> None:
    check_count("d", d)
    check_number("noise", noise, 0, 1, ends="[]")
    check_number("condition", condition, 1, ends="[)")
    check_number("feature_bound", feature_bound)


@dataclass(frozen=True)
class SyntheticRegression:
    """A linear signal with uniform noise: y = Y·((1 − noise)·⟨w, x⟩/B + noise·u).

    x lies on the sphere of radius B, w = (1, ..., 1)/√d, and u is uniform on [−1, 1].

    Parameters
    ----------
    d : int, default 10
        The number of features.
    noise : float, default 0.3
        The share of the noise in y.
    condition : float, default 1
        x is a normalised Gaussian vector whose variances fall geometrically from 1 to 1/condition.
    feature_bound : float, default 1
        B, the length of every x.
    target_bound : float, default 1
        Y, a bound on |y|.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticRegression(3).sample(5, 0)
    >>> X.shape, bool(abs(y).max() <= 1)
    ((5, 3), True)
    """

    d: int = 10
    _: KW_ONLY
    noise: float = 0.3
    condition: float = 1.0
    feature_bound: float = 1.0
    target_bound: float = 1.0

    def __post_init__(self) -> None:
        _check_settings(self.d, self.noise, self.condition, self.feature_bound)
        check_number("target_bound", self.target_bound)

    def sample(self, n: int, rng: SeedLike) -> tuple[Array, Array]:
        """Draw independent examples.

        Parameters
        ----------
        n : int
            The number of examples.
        rng : int or Generator
            The source of the randomness.

        Returns
        -------
        X, y
            The features and the targets.
        """
        rng = np.random.default_rng(rng)
        X = _on_sphere(n, self.d, self.feature_bound, self.condition, rng)
        signal = X @ np.full(self.d, self.d**-0.5 / self.feature_bound)
        y = (1 - self.noise) * signal + self.noise * rng.uniform(-1, 1, n)
        return X, self.target_bound * y


@dataclass(frozen=True)
class SyntheticClassification:
    """Two classes on the sides of a hyperplane: y = sign⟨w, x⟩, which is −1 or +1.

    x lies on the sphere of radius B, and w = (1, ..., 1)/√d.

    Parameters
    ----------
    d : int, default 10
        The number of features.
    margin : float, default 0
        From 0 to below 1. Distances from the hyperplane are stretched to start at margin·B.
    noise : float, default 0
        The probability with which each label is flipped.
    condition : float, default 1
        x is a normalised Gaussian vector whose variances fall geometrically from 1 to 1/condition.
    feature_bound : float, default 1
        B, the length of every x.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticClassification(2, margin=0.5).sample(100, 0)
    >>> bool((y * X.sum(axis=1) / 2**0.5 >= 0.5).all())
    True
    """

    d: int = 10
    margin: float = 0.0
    _: KW_ONLY
    noise: float = 0.0
    condition: float = 1.0
    feature_bound: float = 1.0
    target_bound: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        _check_settings(self.d, self.noise, self.condition, self.feature_bound)
        check_number("margin", self.margin, 0, 1, ends="[)")

    def sample(self, n: int, rng: SeedLike) -> tuple[Array, Array]:
        """Draw independent examples.

        Parameters
        ----------
        n : int
            The number of examples.
        rng : int or Generator
            The source of the randomness.

        Returns
        -------
        X, y
            The features and the targets.
        """
        rng = np.random.default_rng(rng)
        B = self.feature_bound
        w = np.full(self.d, self.d**-0.5)
        X = _on_sphere(n, self.d, B, self.condition, rng)
        projection = X @ w
        y = np.where(projection >= 0, 1, -1)
        if self.margin and self.d > 1:
            # Push each point away from the boundary along w. Its part orthogonal to w shrinks, so
            # that the point stays on the sphere.
            distance = B * self.margin + (1 - self.margin) * np.abs(projection)
            orthogonal_length = np.sqrt(np.maximum(B**2 - distance**2, 0))
            X -= np.outer(projection, w)
            X *= (orthogonal_length / np.linalg.norm(X, axis=1))[:, None]
            X += np.outer(y * distance, w)
        is_flipped = rng.random(n) < self.noise
        return X, np.where(is_flipped, -y, y)

    def _support(self) -> Support | None:
        """In one dimension there are four examples: x = ±B, with a true or a flipped label."""
        if self.d > 1:
            return None
        X = self.feature_bound * np.array([[1.0], [-1], [1], [-1]])
        y = np.array([1, -1, -1, 1])
        return Support(X, y, np.repeat([1 - self.noise, self.noise], 2) / 2)


@dataclass(frozen=True)
class SyntheticOneHot:
    """x = B·e_j with j uniform on 0, ..., d − 1, and y = +1 for odd j, else −1.

    No example says anything about another, so a learner can only memorise.

    Parameters
    ----------
    d : int
        The number of features, and of distinct examples.
    feature_bound : float, default 1
        B, the length of every x.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.SyntheticOneHot(4).sample(3, 0)[0].sum(axis=1).tolist()
    [1.0, 1.0, 1.0]
    """

    d: int
    _: KW_ONLY
    feature_bound: float = 1.0
    target_bound: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        check_count("d", self.d, 2)
        check_number("feature_bound", self.feature_bound)

    def sample(self, n: int, rng: SeedLike) -> tuple[Array, Array]:
        """Draw independent examples.

        Parameters
        ----------
        n : int
            The number of examples.
        rng : int or Generator
            The source of the randomness.

        Returns
        -------
        X, y
            The features and the targets.
        """
        coordinates = np.random.default_rng(rng).integers(self.d, size=n)
        return self._examples(coordinates)

    def _examples(self, coordinates: Array) -> tuple[Array, Array]:
        X = np.zeros((len(coordinates), self.d))
        X[np.arange(len(coordinates)), coordinates] = self.feature_bound
        return X, np.where(coordinates % 2 == 1, 1, -1)

    def _support(self) -> Support:
        X, y = self._examples(np.arange(self.d))
        return Support(X, y, np.full(self.d, 1 / self.d))
