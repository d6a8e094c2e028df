"""Where a sample comes from: synthetic distributions, tables and files."""
