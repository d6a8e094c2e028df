"""The figures on a model's terms: the course of a flip, and how often each term is selected."""

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from stabexp.analysis.digest import failed_resamples
from stabexp.analysis.results import Influence
from stabexp.analysis.terms import INTERCEPT
from stabexp.engine.flip_goals import critical_value
from stabexp.report import digest, words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import BLUE, INK, ORANGE
from stabexp.report.flip_text import FlipStory

_MOST_NAMED_STEPS = 12
_MOST_MARKED_STEPS = 40
_MOST_TERMS = 25


def draw_flip(panel: Panel, story: FlipStory) -> None:
    """Draw the estimate and its interval as the rows are removed one after another."""
    ax = panel.ax
    path = story.path.dropna(subset="estimate")
    steps, estimates, errors = path[["step", "estimate", "std_error"]].to_numpy(float).T
    reach = critical_value(story.level) * errors
    interval = f"its {words.percent(1 - story.level)} confidence interval"
    panel.band(steps, estimates - reach, estimates + reach, interval, BLUE)
    marker = "o" if len(steps) <= _MOST_MARKED_STEPS else ""
    panel.line(steps, estimates, "estimate", {"color": BLUE, "marker": marker, "markersize": 4})
    ax.axhline(0, color=INK, linewidth=1)

    ax.set_ylabel(f"coefficient of\n{literal(story.term, 34)}")
    scales.set_linear_ticks(ax.xaxis, ax.yaxis)
    if len(story.lines) > _MOST_NAMED_STEPS:
        ax.set_xlabel(f"{story.unit}s removed, of {story.total:,}")
        return
    names = ["none", *(literal(name, 16) for name in path["row"][1:])]
    ax.set_xticks(steps, names, rotation=35, ha="right", rotation_mode="anchor")
    ax.set_xlabel(f"{story.unit}s removed, one after another")


def selected_terms(result: Influence) -> pd.DataFrame:
    """The features of a sparse model under their `name`, the most often selected first."""
    terms = result.terms.assign(name=digest.term_names(result, result.terms))
    if result.selection.empty:
        return terms[:0]
    features = terms[terms["term"] != INTERCEPT].dropna(subset="selected")
    return features.sort_values("selected", ascending=False, kind="stable")


def draw_selection(panel: Panel, result: Influence) -> None:
    """Draw a bar for the share of the resamples that select each term."""
    ax = panel.ax
    features = selected_terms(result)
    # If there are too many, those that are always or never selected say least.
    doubt = features["selected"] * (1 - features["selected"])
    shown = features[features.index.isin(doubt.nlargest(_MOST_TERMS).index)]
    is_in_model = (shown["estimate"] != 0).to_numpy()
    ax.barh(range(len(shown)), shown["selected"], 0.7, color=np.where(is_in_model, BLUE, ORANGE))
    if is_in_model.any():
        panel.legend["in the fit on all rows"] = Patch(color=BLUE)
    if not is_in_model.all():
        for bar in np.array(ax.patches)[-len(shown) :][~is_in_model]:
            bar.set(hatch="///", edgecolor="white", linewidth=0)
        panel.legend["left out of it"] = Patch(facecolor=ORANGE, hatch="///", edgecolor="white")
    if len(shown) < len(features):
        hidden = features.drop(shown.index)["selected"]
        panel.note(
            f"not shown: {(hidden >= 0.5).sum():,} terms that most resamples select, and "
            f"{(hidden < 0.5).sum():,} that most leave out"
        )

    if failed_resamples(result):
        panel.note(f"only {digest.the_resamples(result)}")
    panel.label_rows([literal(name, 30) for name in shown["name"]])
    ax.grid(False, axis="y")
    ax.set_xlim(0, 1)
    scales.set_linear_ticks(ax.xaxis)
    ax.xaxis.set_major_formatter(lambda share, _: words.percent(share))
    ax.set(xlabel="share of resamples that select the term", ylabel="term")
