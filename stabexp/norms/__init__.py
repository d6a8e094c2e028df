"""The normed spaces in which fitted models are compared.

A fit becomes a point: its coefficients in ℓq, its function in an RKHS, its predictions in L2(P), a
network's weights, or whatever a user's function reads from it. `choice.py` picks the space.
"""
