"""A fitted model as a point in a space: ℓq, an RKHS, or predictions in L2(P)."""
