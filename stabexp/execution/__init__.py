"""How work is run: guards, workers, clusters, checkpoints and memory."""
