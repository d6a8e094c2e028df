"""The command line's default starts workers only for a run that is long enough to pay for them."""

import pytest

import stabexp
from stabexp.execution import runner, workers

SMALL = {"sizes": [20], "trials": 8, "pilot": 4}


@pytest.fixture
def sent(monkeypatch):
    """The tasks that went to workers. They run in this process all the same."""
    tasks_sent = []

    def run_here(job, tasks, count):
        tasks_sent.extend(tasks)
        return (workers.run_task(job, {}, task) for task in tasks)

    monkeypatch.setattr(runner.Runner, "_send_once", lambda self, job: job)
    monkeypatch.setattr(workers, "run_on_processes", run_here)
    return tasks_sent


@pytest.mark.parametrize(
    ("start_seconds", "surely_worth", "uses_workers"),
    [(1e9, 1e9, False), (1e-9, 1e9, True), (1e9, 0, True)],
    ids=["short", "longer than its estimate", "long by its estimate"],
)
def test_the_estimate_or_the_clock_starts_them(
    start_seconds, surely_worth, uses_workers, sent, monkeypatch
):
    monkeypatch.setattr(runner, "_WORKER_START_SECONDS", start_seconds)
    monkeypatch.setattr(runner, "_SURELY_WORTH_WORKERS_SECONDS", surely_worth)
    study = stabexp.measure("ridge", n_jobs=runner.WorkersIfNeeded(2), **SMALL)
    assert bool(sent) == uses_workers
    assert study.pairs.equals(stabexp.measure("ridge", **SMALL).pairs)


def test_a_number_that_the_user_gave_is_obeyed(sent):
    stabexp.measure("ridge", n_jobs=2, **SMALL)
    assert sent
