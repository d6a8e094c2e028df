"""Certified minimisers of (1/n) Σ loss + lam ‖h‖_p^p, for one sample or its neighbours."""
