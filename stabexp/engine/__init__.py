"""Perturbations, seeds, trials, parallel running and checkpoints."""
