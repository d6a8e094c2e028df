"""A coefficient and its sandwich standard error, by statsmodels."""

import numpy as np
import pandas as pd
import statsmodels.api as sm


def reference(X, y, term, removed=(), *, cluster=None, weights=None, family=None):
    """The estimate and the standard error of a term, without the `removed` positions."""
    kept = np.delete(np.arange(len(y)), np.asarray(removed, dtype=int))
    design = sm.add_constant(X, has_constant="add").iloc[kept]
    design = design.loc[:, design.any()]  # a fixed effect goes with its rows
    how = {"cov_type": "HC0"}
    if cluster is not None:
        options = {"groups": pd.factorize(np.asarray(cluster)[kept])[0], "use_correction": False}
        how = {"cov_type": "cluster", "cov_kwds": options}
    model = sm.GLM(
        np.asarray(y)[kept],
        design,
        family or sm.families.Gaussian(),
        var_weights=None if weights is None else weights[kept],
    )
    fit = model.fit(tol=1e-13, **how)
    return fit.params[term], fit.bse[term]
