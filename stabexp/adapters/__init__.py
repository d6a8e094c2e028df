"""Any estimator, ours or someone else's, as the engine sees it."""
