"""Each experiment runs, and its verdicts are those that the theory leads to."""

import subprocess
import sys
from pathlib import Path

import pytest

import stabexp

SCRIPTS = sorted(set(Path(__file__).parents[1].glob("experiments/*.py")))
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
