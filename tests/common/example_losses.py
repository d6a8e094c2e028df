"""Losses of a user's own that several test files share."""

import numpy as np

from stabexp import Loss


def pinball(level, name="pinball"):
    return Loss(
        name,
        lambda r: np.maximum(-level * r, (1 - level) * r),
        lambda r: np.where(r < 0, -level, 1 - level),
    )


PINBALL = pinball(0.9)
SMOOTHED_HINGE = Loss(
    "smoothed hinge",
    lambda m: np.clip(1 - m, 0, 1) ** 2 / 2 + np.maximum(-m, 0),
    lambda m: -np.clip(1 - m, 0, 1),
    lambda m: (m > 0) & (m < 1),
    of="margin",
    max_curvature=1,
)
