"""The figures. Each reads stored tables only."""
