"""Exact minimisers of an `Objective`, and of its neighbouring samples, with certified errors.

`solve.py` chooses the solver, and `solution.py` says what every solver gives.
"""
