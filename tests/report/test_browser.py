"""The pages in Chromium, at desktop and at phone width."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LinearRegression

import stabexp
from stabexp.report.index import write_index

pytestmark = pytest.mark.browser
KINDS = ("study", "comparison", "influence", "flip")
LONG = "unbroken" * 20 + "<script>document.title = 'run'</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    learners = {f"{LONG} {k}": stabexp.RERMRegressor(lam=10.0**-k) for k in range(3)}
    study = stabexp.measure(learners, sizes=[20, 40], trials=10, pilot=4, n_jobs=1)
    wide = pd.DataFrame(np.ones((3, 20))).add_prefix("column ")
    options = {"command": LONG, "description": LONG, "tables": {"wide": wide}, "formats": ["png"]}
    stabexp.save(study, root / "study", figures=["prop3", "distance", "ratios"], **options)
    X = pd.DataFrame({LONG: np.arange(12.0)}, index=[f"{LONG} {k}" for k in range(12)])
    y = np.sin(np.arange(12.0))
    stabexp.influence(LinearRegression(), X, y, resamples=10, n_jobs=1, out=root / "influence")
    table = stabexp.Table(X, y)
    models = {LONG: LinearRegression(), "lasso": Lasso(0.01)}
    stabexp.measure(models, table, holdout=0.3, trials=6, pilot=3, out=root / "comparison")
    options = {"perturbation": "remove", "flip": LONG, "explain": X[:1], "resamples": 10}
    stabexp.influence(Lasso(1e-6), X, y, out=root / "flip", **options)
    write_index(root)
    return root


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        # With none on PATH, Playwright takes its own, or says how to install it.
        executable = next(filter(None, map(shutil.which, names)), None)
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("name", ["index.html", *(f"{kind}/report.html" for kind in KINDS)])
def test_a_page_fits_and_needs_nothing_else(site, browser, name, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))  # a blocked load shows here
    page.goto((site / name).as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 2
    assert all(widths)
    assert [url for url in requests if not url.startswith("data:")] == [(site / name).as_uri()]
    assert not errors
    assert page.locator("script").count() == 0
    page.close()


def test_the_index_leads_to_a_report(site, browser):
    page = browser.new_page()
    page.goto((site / "index.html").as_uri())
    page.get_by_role("heading").get_by_role("link").last.click()
    page.wait_for_url("**/study/report.html")
    assert page.locator("#verdicts .badge").first.is_visible()
    check = page.locator("#checks .badge").first
    assert not check.is_visible()
    page.locator("#checks > summary").click()
    assert check.is_visible()
    page.close()
