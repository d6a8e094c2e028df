"""Our own learners, RERM and SGD, with their fast refits."""
