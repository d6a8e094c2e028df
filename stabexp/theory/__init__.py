"""Constants of losses, the bounds and claims. Pure formulas: no data, no fitting."""
