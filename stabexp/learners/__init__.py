"""From a sample to a hypothesis: RERM, SGD, their fast refits, and other estimators."""
