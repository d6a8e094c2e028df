"""The table of verdicts as LaTeX."""

import pytest
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp.cli import main

NAME = r"50% of λ_1 & $x$ #{\input{a}}~^"


@pytest.fixture(scope="module")
def study():
    claim = stabexp.Claim(NAME, "distance", lambda c: 1e-9)
    return stabexp.measure(stabexp.RERMRegressor(), sizes=[30], trials=6, pilot=3, claims=[claim])


def test_a_users_text_is_escaped_and_comes_first(study):
    lines = [line for line in study.to_latex().splitlines() if line.endswith(r"\\")]
    heading, claim, *_ = lines
    assert r"50\% of \ensuremath{\lambda}\_1 \& \$x\$ \#\{{\textbackslash}input\{a\}\}" in claim
    assert r"\textbf{1 violated}" in claim
    mantissa, exponent = f"{study.checks['ratio'].max():.2e}".split("e")
    assert claim.endswith(rf"${float(mantissa):g} \times 10^{{{int(exponent)}}}$ \\")
    assert {line.count(" & ") for line in lines} == {heading.count(" & ")}
    assert study.to_latex().isascii()


@pytest.mark.thorough
def test_the_folder_has_the_table_unless_the_user_has_a_file_of_that_name(study, tmp_path):
    stabexp.save(study, tmp_path / "new", figures=[])
    assert (tmp_path / "new/verdicts.tex").read_text(encoding="utf-8") == study.to_latex()

    no_bounds = stabexp.measure(DecisionTreeRegressor(), sizes=[30], trials=4, pilot=3)
    stabexp.save(no_bounds, tmp_path / "own", figures=[])
    assert no_bounds.to_latex() == ""
    own = tmp_path / "own/verdicts.tex"
    assert not own.exists()
    own.write_text("mine")
    stabexp.save(study, tmp_path / "own", figures=[], overwrite=True)
    assert main(["report", str(tmp_path / "own")]) == 0
    assert own.read_text() == "mine"
