"""Where the forecast fails.

Ridge with a weak penalty in 30 badly conditioned dimensions. The forecast is of first order in d/n,
so it is far too low while n is near d, and closes in as n grows.
"""

from common import JOBS, TIMES, publish

import stabexp

study = stabexp.measure(
    stabexp.RERMRegressor(lam=0.001),
    stabexp.SyntheticRegression(d=30, condition=100),
    sizes=[40, 100, 400, 1600],
    trials=200 * TIMES,
    pairs=10,
    n_jobs=JOBS,
)
publish(study, "forecast", __doc__, ["distance", "deviation", "paired_gap", "cloud"])
