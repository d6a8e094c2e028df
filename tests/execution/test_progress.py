"""What the command writes to standard error while it works."""

import sys

import pytest

import stabexp
from stabexp.cli import main
from stabexp.execution import runner


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a study that counts as long, and gives its standard error."""
    monkeypatch.setattr(runner, "_MIN_ANNOUNCED_SECONDS", 0)

    def command(*flags):
        words = "measure --learner ridge --sizes 20 --trials 3 --pilot 3 --jobs 1 --figures"
        assert main([*words.split(), "--out", str(tmp_path / "out"), *flags]) == 0
        return capsys.readouterr().err

    return command


@pytest.mark.thorough
def test_a_pipe_gets_the_messages_and_no_bar(command, capsys):
    messages = command()
    assert messages.startswith("Estimated time")
    assert "\r" not in messages
    assert "%|" not in messages
    stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3)
    assert capsys.readouterr().err == ""  # a call from Python stays silent in a pipe


@pytest.mark.thorough
def test_a_terminal_gets_the_bar(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "%|" in command()


@pytest.mark.thorough
def test_quiet_shows_nothing(command):
    assert command("--quiet") == ""
