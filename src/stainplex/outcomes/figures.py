"""An outcome's figures, drawn from its tables."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from stainplex.core.plain_names import cohort_name, panel_title
from stainplex.outcomes.arms import ArmInputs, all_arms, compared_with, description_of
from stainplex.outcomes.tables import added_value, caveats, unseen_only
from stainplex.plots.forest import KEY, forest_at, shown_effects
from stainplex.plots.style import COLOURS, GREY, INK, PAPER, figure_at
from stainplex.plots.survival import RISK_COLOURS, label_survival_axes
from stainplex.stats.ranking import METRICS, SPELT_OUT

TOO_FEW = "Too few patients are scored to draw this."
PANELS_IN_A_ROW, MOST_WEIGHTS = 4, 10


def draw_outcome(
    paths: Mapping[str, Path],
    outcome: str,
    arms: Mapping[str, ArmInputs],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    """Draw the tables of `evaluate_arms` that `paths` names, with their caveats."""
    scores, sources = tables["scores"], [arms[name].source for name in tables["arms"]["arm"]]
    doubts = *unseen_only(scores), *caveats(tables["arms"].assign(source=sources))
    special = {"scores": draw_scores, "effects": draw_effects, "weights": draw_weights}
    for name, path in paths.items():
        gains = added_value(scores) if name == "scores" else ()
        titles = [f"The outcome “{outcome}”", *gains, *doubts]
        if len(table := shown_effects(tables[name]) if name == "effects" else tables[name]):
            special.get(name, draw_summary)(path, table, titles)
            continue
        with figure_at(path, 7, 2) as figure:
            reason = TOO_FEW if len(scores) else "No new patient has an outcome: none is scored."
            reason = "No predictor has weights to show." if name == "weights" else reason
            figure.text(0.5, 0.55, reason, ha="center")
            _add_titles(figure, titles)


def draw_scores(path: Path, scores: pd.DataFrame, titles: Sequence[str]) -> None:
    """Draw each cohort's scores, beside each arm's paired difference from the arm in `versus`."""
    cohorts = list(scores[scores["metric"].isin(METRICS)].groupby("cohort", sort=False))
    heights = [1.1 + 0.32 * len(rows) for _, rows in cohorts]
    with figure_at(path, 12, 1.3 + sum(heights)) as figure:
        grid = figure.subplots(len(cohorts), 2, sharey="row", squeeze=False, height_ratios=heights)
        for (left, right), (cohort, rows) in zip(grid, cohorts, strict=True):
            _draw_cohort(left, right, cohort, rows)
        key = "Bars are 95 % intervals. Blue: better than guessing, or a gain that is clear."
        _add_titles(figure, [*titles, key])


def draw_effects(path: Path, effects: pd.DataFrame, titles: Sequence[str]) -> None:
    """Draw rows of effects.csv as a forest plot."""
    described = effects.replace(
        {"arm": {name: arm.description for name, arm in all_arms().items()}}
    )
    with forest_at(path, described) as figure:
        _add_titles(figure, [*titles, KEY])


def draw_weights(path: Path, weights: pd.DataFrame, titles: Sequence[str]) -> None:
    """Draw the largest weights of each arm and target of weights.csv."""
    keys = ["arm", "target"]
    panels = list(weights.groupby(keys, sort=False).head(MOST_WEIGHTS).groupby(keys, sort=False))
    heights = [0.9 + 0.2 * len(rows) for _, rows in panels]
    with figure_at(path, 8, 1.2 + sum(heights)) as figure:
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat
        for axes, ((arm, target), rows) in zip(grid, panels, strict=True):
            _draw_weights(axes, rows)
            change = f"log odds of {target}" if target else "log hazard"
            axes.set_title(f"From {description_of(arm)}")
            axes.set_xlabel(f"Change in the {change}, per standard deviation")
        key = "Lines span the repeated fits. Weights mean little unless a predictor beats guessing."
        _add_titles(figure, [*titles, key])


def draw_summary(path: Path, table: pd.DataFrame, titles: Sequence[str]) -> None:
    """Draw a panel for each cohort and arm.

    `table` is kaplan_meier.csv, confusion.csv or calibration.csv.
    """
    kinds = {"survival": _draw_curves, "called": _draw_matrix, "observed": _draw_calibration}
    draw = next(kinds[column] for column in kinds if column in table)
    panels = list(table.groupby(["cohort", "arm"], sort=False))
    rows = -(-len(panels) // PANELS_IN_A_ROW)
    columns = -(-len(panels) // rows)
    with figure_at(
        path, max(6, 3.3 * columns), 0.9 + (4 if draw is _draw_curves else 3.2) * rows
    ) as figure:
        figure.set_layout_engine("constrained", hspace=0.08)
        for number, ((cohort, arm), panel_rows) in enumerate(panels, 1):
            title = panel_title(description_of(arm), cohort)
            draw(figure.add_subplot(rows, columns, number, title=title), panel_rows)
        _add_titles(figure, titles)


def _draw_cohort(left: Axes, right: Axes, cohort: str, rows: pd.DataFrame) -> None:
    """Draw one cohort's scores on the left, and the differences on the right."""
    metric, simplest = METRICS[rows["metric"].iloc[0]], rows["arm"].iloc[0]
    _draw_intervals(
        left, rows[["value", "low", "high"]].to_numpy(float), rows["better_than_chance"], 0.5
    )
    left.set(
        xlim=(-0.02, 1.02), xlabel=SPELT_OUT[rows["metric"].iloc[0]], ylim=(len(rows) - 0.4, -0.6)
    )
    left.set_yticks(range(len(rows)), rows["arm"].map(description_of))
    patients = (rows["patients"] + rows["seen_patients"]).iloc[0]
    left.set_title(f"{patients} patients in {cohort_name(cohort)}", loc="left")
    _draw_intervals(
        right, rows.filter(like="difference").to_numpy(float), rows["difference_low"] > 0, 0
    )
    versus = {arm: compared_with(arm) or simplest for arm in rows["arm"]}
    others = "".join(
        f"\n({description_of(arm)}: over {description_of(rival)})"
        for arm, rival in versus.items()
        if rival != simplest
    )
    right.set(
        xlim=(-1, 1),
        xticks=[-1, -0.5, 0, 0.5, 1],
        xlabel=f"Gain in {metric} over {description_of(simplest)}{others}",
    )
    right.set_visible(len(rows) > 1)


def _draw_intervals(axes: Axes, intervals: np.ndarray, is_clear: pd.Series, chance: float) -> None:
    """Draw rows of (value, low, high), in colour where `is_clear`, and a line at `chance`."""
    axes.axvline(chance, color=INK, linestyle=":", linewidth=1)
    for place, (value, low, high) in enumerate(intervals):
        if np.isfinite(value):
            colour = COLOURS[0] if is_clear.iloc[place] else GREY
            axes.plot([low, value, high], [place] * 3, "o-", color=colour, markevery=[1])
            axes.text(
                1.02, place, f"{value:.2f}", transform=axes.get_yaxis_transform(), va="center"
            )


def _draw_weights(axes: Axes, rows: pd.DataFrame) -> None:
    places = range(len(rows))
    axes.barh(places, rows["weight"], color=[COLOURS[5 if w > 0 else 0] for w in rows["weight"]])
    axes.hlines(places, rows["lowest"], rows["highest"], INK, linewidth=1)
    names = [textwrap.shorten(name, 55, placeholder="…") for name in rows["feature"]]
    axes.set_yticks(places, names, size="small")
    axes.invert_yaxis()


def _draw_matrix(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw a confusion matrix, with each row shaded by the shares of its label."""
    names = [textwrap.fill(name, 20) for name in rows["label"].unique()]
    counts = rows["cases"].to_numpy().reshape(len(names), -1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")  # Else labels collide.
    for (y, x), count in np.ndenumerate(counts):
        colour = PAPER if shares[y, x] > 0.55 else INK
        axes.text(x, y, str(count), ha="center", va="center", color=colour)
    is_short = len(names) <= 2 and max(map(len, names)) <= 14
    axes.set_xticks(range(len(names)), names, size="small", rotation=0 if is_short else 90)
    axes.set_yticks(range(len(names)), names, size="small")
    axes.set(xlabel="Predicted", ylabel="True")


def _draw_curves(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the Kaplan–Meier curves of the high and the low risk group."""
    for risk, curve in rows.groupby("risk"):
        time, colour, censored = curve["time"], RISK_COLOURS[risk], curve[curve["censored"] > 0]
        label = f"{risk} risk: n = {curve['at_risk'].max()}, events = {curve['events'].sum()}"
        axes.step(time, curve["survival"], where="post", color=colour, label=label)
        axes.fill_between(time, curve["low"], curve["high"], step="post", fc=colour, alpha=0.12)
        axes.plot(censored["time"], censored["survival"], "|", color=colour)
    test, p_value = rows[["test", "log_rank_p"]].iloc[0]
    _add_legend(axes, f"{test}: p = {p_value:.2g}" if test else "no log-rank test", below_pt=72)
    label_survival_axes(axes, rows)


def _draw_calibration(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw what happened against what was predicted, beside the diagonal where they agree."""
    axes.axline((0, 0), slope=1, color=INK, linestyle=":", linewidth=1)
    for (target, bins), colour in zip(rows.groupby("target"), cycle(COLOURS), strict=False):
        axes.plot(bins["predicted"], bins["observed"], "o-", color=colour, label=target)
        axes.vlines(bins["predicted"], bins["low"], bins["high"], color=colour, alpha=0.4)
    _add_legend(axes, "Bars are 95 % intervals")
    limits = -0.03, 1.03
    axes.set(xlabel="Predicted chance", ylabel="Observed share", xlim=limits, ylim=limits)


def _add_legend(axes: Axes, title: str, below_pt: float = 34) -> None:
    """Put the legend below the panel."""
    down = ScaledTranslation(0, -below_pt / 72, axes.figure.dpi_scale_trans)
    axes.legend(
        title=title,
        fontsize="small",
        title_fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=axes.transAxes + down,
    )


def _add_titles(figure: Figure, titles: Sequence[str]) -> None:
    """Put the first title above the figure, and the others below it."""
    characters = int(14 * figure.get_figwidth())
    figure.suptitle(titles[0])
    figure.supxlabel(
        "\n".join(textwrap.fill(line, characters) for line in titles[1:]), size="small"
    )
