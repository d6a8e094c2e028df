"""Each experiment runs, and its verdicts are those that the theory leads to."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stabexp

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(set(ROOT.glob("experiments/*.py")))
SCRIPTS = [script for script in SCRIPTS if script.stem not in ("common", "coins")]
PRINTED_FAILS = {"errata", "logistic", "sgd", "worst_case"}


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_no_corrected_claim_is_violated(script, tmp_path):
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, capture_output=True)
    folders = [path for path in (tmp_path / "results").iterdir() if path.is_dir()]
    assert folders
    for folder in folders:
        checks = stabexp.load(folder).checks
        proved = checks[checks["version"].isin(["corrected", "sharp", "local"])]
        assert "violated" not in set(proved["verdict"])
        assert list(folder.glob("figures/*.png"))
    if script.stem in PRINTED_FAILS:
        checks = stabexp.load(tmp_path / "results" / script.stem.replace("_", "-")).checks
        assert "violated" in set(checks.query("version == 'printed'")["verdict"])
    if script.stem == "on_average":
        means = checks.query("kind == 'mean' and version != 'printed'").set_index("statement")
        assert set(means.loc["path risks", "verdict"]) == {"consistent"}
        assert (means.loc["path risks", "bound"].to_numpy() < means.loc["prop4", "bound"]).all()
    if script.stem == "kernels":
        widths = stabexp.load(tmp_path / "results/kernel-width").checks
        alphas = widths.query("statement == 'prop3' and version == 'corrected'")["bound"]
        assert (len(alphas), alphas.nunique()) == (8, 2)  # one for each loss


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_prints_one_line_for_each_experiment_and_all_of_a_failure(tmp_path):
    scripts = {
        "calm": 'print("a table")',
        "big_news": 'print("a table\\nA corrected bound is violated in 1 of 2 checks.")',
        "broken": 'print("so far"); raise SystemExit("it broke")',
    }
    (tmp_path / "experiments").mkdir()
    for name, code in scripts.items():
        (tmp_path / f"experiments/{name}.py").write_text(f'"""About {name}.\n"""\n{code}\n')

    def make(experiments):
        settings = [f"EXPERIMENTS={experiments}", f"BIN={Path(sys.executable).parent}"]
        skipped = ["-o", ".venv/installed", "--no-print-directory"]
        command = ["make", "-f", ROOT / "Makefile", *skipped, *settings, "BRIEF=1"]
        command += experiments.split()
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert make("calm big-news").stdout.splitlines() == [
        "calm            About calm.",
        "big-news        About big_news. A corrected bound is violated in 1 of 2 checks.",
    ]
    failed = make("broken")
    assert failed.returncode != 0
    assert "so far" in failed.stderr
    assert "it broke" in failed.stderr
