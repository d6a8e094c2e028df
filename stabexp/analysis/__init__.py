"""From raw trials to intervals, rates and verdicts; the result types."""
