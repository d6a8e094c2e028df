"""The records that the pilot and the trials of a study give."""

import math
from dataclasses import dataclass, field

from stabexp._types import Array
from stabexp.engine.fitted import Comparison
from stabexp.engine.pairs import Fault, Risks, UnseenPredictions
from stabexp.engine.trajectory import Trajectory
from stabexp.execution.records import Record
from stabexp.norms.space import Packed

BASE_FIT = -1  # the key of the fit on S itself among a trial's failures; pairs count from 0

# For an α that depends on the position: "alpha_i" for each pair, and the largest ("alpha") and the
# root mean square ("alpha_rms") over all positions. Empty for any other α.
Alphas = dict[str, Array | float]


@dataclass
class PilotGroup(Record):
    """One group of the pilot, which is a set of separate fits whose mean estimates E h_S."""

    total: Packed  # the sum of the fits that worked
    count: int


@dataclass
class Place(Record):
    """Where h_S lies in its space, relative to the pilot's `Centre`."""

    deviations: Array  # the distance to the pilot's mean, then to each of its jackknife means
    view: Array  # the offset along the two directions in which the pilot varies most
    centre_shifts: Array  # the distance of each of those means to the first
    signed_mean: float  # ‖Σ σ_i x_i‖ / n in the dual norm, averaged over Rademacher vectors σ
    size: float  # ‖h_S‖
    has_intercept: bool
    error: float  # the certified error of h_S
    n_iter: float
    # The coefficients, then `Centre.frame`, where a forecast ellipsoid can be drawn among them.
    coordinates: Array | None = None
    estimation_error: float = math.nan  # ‖h_S − h*‖, if the population's minimiser h* is known


@dataclass
class Trial(Record):
    """One sample S and its neighbours. If the fit on S failed, a plain `Record` stands instead."""

    rows: Array  # the first changed position of each pair
    compared: Comparison
    values: dict[str, Array]  # of each quantity, with the shape (pairs, columns)
    faults: list[Fault]
    risks: Risks
    place: Place
    alphas: Alphas
    trajectory: Trajectory | None = None
    watched: UnseenPredictions | None = None
    statistics: dict[str, float] = field(default_factory=dict)  # the user's, of the fit on S

    @property
    def is_complete(self) -> bool:
        return not (self.failures or self.faults)
