"""The command as a real process: interrupted, killed, robbed of a worker, and run twice."""

import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from stabexp.cli import main

# While the file `hold` exists, a worker stalls after 45 fits: past the pilot, before the end.
LEARNER = """
import os, time
from helper import SCALE

class Slow:
    def fit(self, X, y):
        os.environ["FITS"] = os.environ.get("FITS", "") + "x"
        while len(os.environ["FITS"]) > 45 and os.path.exists("hold"):
            open(f"stalled-{os.getpid()}", "w").close()
            time.sleep(0.05)
        self.h = SCALE * X.T @ y / len(y)

    def predict(self, X):
        return X @ self.h
"""
ARGV = ["measure", "--learner", "mine.py:Slow", "--sizes", "20", "30", "40", "--trials", "20"]
ARGV += ["--pilot", "10", "--figures"]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("the condition never held")


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def start(*options):
    return subprocess.Popen(
        [sys.executable, "-m", "stabexp", *ARGV, "--out", "cut", *options],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.fixture
def stalled(tmp_path, monkeypatch):
    """A run on two workers that has saved some work and cannot finish, and its processes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    monkeypatch.setenv("FITS", "")
    (tmp_path / "mine.py").write_text(LEARNER)
    (tmp_path / "helper.py").write_text("SCALE = 1.0\n")
    (tmp_path / "hold").touch()
    command = start("--jobs", "2")
    wait_until(lambda: len(list(tmp_path.glob("stalled-*"))) == 2 and any(tmp_path.rglob("*.part")))
    parent = psutil.Process(command.pid)
    processes = [parent, *parent.children(recursive=True)]
    yield command, processes
    for process in filter(is_alive, processes):
        process.kill()
    command.stderr.close()


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.csv")}


@pytest.mark.parametrize(
    ("how", "status", "message"),
    [("ctrl-c", 130, "Interrupted"), ("kill", -9, ""), ("dead worker", 1, "A worker died")],
)
@pytest.mark.slow
def test_the_same_command_resumes_and_no_worker_is_left(
    stalled, tmp_path, capsys, how, status, message
):
    command, processes = stalled
    assert main([*ARGV, "--out", "cut", "--jobs", "1"]) == 2
    assert "in use by another run" in capsys.readouterr().err

    if how == "ctrl-c":  # a terminal sends it to the whole group
        for process in processes:
            process.send_signal(signal.SIGINT)
    elif how == "kill":
        command.kill()
    else:
        marker_file = next(tmp_path.glob("stalled-*"))
        worker_pid = int(marker_file.name.removeprefix("stalled-"))
        psutil.Process(worker_pid).kill()
    _, errors = command.communicate(timeout=60)
    assert command.returncode == status
    assert message in errors
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(is_alive, processes)))

    (tmp_path / "hold").unlink()
    assert main([*ARGV, "--out", "cut", "--jobs", "1"]) == 0
    assert "reused" in capsys.readouterr().err
    assert main([*ARGV, "--out", "whole", "--jobs", "1"]) == 0
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole") != {}


@pytest.mark.slow
def test_work_is_not_reused_after_an_edit_to_a_file_that_the_learner_imports(
    stalled, tmp_path, capsys
):
    command, _ = stalled
    command.kill()
    command.wait()
    (tmp_path / "hold").unlink()
    (tmp_path / "helper.py").write_text("SCALE = 2.25\n")
    assert main([*ARGV, "--out", "cut", "--jobs", "1"]) == 0
    assert "reused" not in capsys.readouterr().err
