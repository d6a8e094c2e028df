"""How work is run. What is computed is decided in `engine/`.

The engine describes its work as numbered units, each of which gives a `records.Record`. A
`runner.Runner` groups the units into tasks, and runs them in this process, on local processes
(`workers`) or on a Dask `cluster`, always under the conditions that `guard` sets. `checkpoints`
saves the finished units, under a `fingerprint` of the run and of its `user_code`. `generators`
keeps a worker's random numbers for the fits. `memory` refuses work that is too large.
"""
