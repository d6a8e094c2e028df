"""What is computed: seeds, trials, pairs of fits, audits and the search."""
