"""Losses, bounds and the paper's statements, as formulas that neither read data nor fit.

"The paper" is Liu, Lugosi, Neu and Tao (2017), *Algorithmic Stability and Hypothesis Complexity*.
docs/theory.md gives the notation, and docs/proofs.md proves our corrections to the paper.
"""
