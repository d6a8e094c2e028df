"""Turns the engine's records into intervals, rates, verdicts and remarks, and holds the results.

There are two entry points.

- `study.analyse` builds the result of `measure`. `quantities` lists what is measured, `checks`
  pairs each claim with its evidence, `verdicts` judges it, and `study_remarks` adds the cautions.
- `ranking.influence` builds the result of `influence`. `row_statistics` has one column for each
  statistic of a row, `effects` and `bootstrap` have the other tables, and `ranking_remarks` adds
  the cautions.

`intervals` and `significance` hold the statistical methods, on plain arrays.
"""
