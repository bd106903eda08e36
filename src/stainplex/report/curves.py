"""A network's losses and validation scores, step by step."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from stainplex.plots.charts import figure_at
from stainplex.plots.style import COLOURS
from stainplex.report.draft import Draft

LINES = ("-", "--", ":", "-.")


def training_curves(
    draft: Draft, name: str, log: pd.DataFrame | None, chosen_step: int | None = None
) -> dict[str, Any] | None:
    """Of a model's losses.csv, which one from elsewhere may lack."""
    if log is None or log.empty or "step" not in log:
        return None
    log = log.select_dtypes("number").dropna(axis="columns", how="all")
    path = draft.folder.new("figure", f"training-{name}", ".png")
    with figure_at(path, 10, 2.8) as figure:
        panels = figure.subplots(1, 1 + ("validation" in log), squeeze=False)[0]
        _draw_losses(panels[0], log.drop(columns="validation", errors="ignore").set_index("step"))
        if "validation" in log:
            _draw_scores(panels[1], log.set_index("step")["validation"].dropna(), chosen_step)
        for axes in panels:
            axes.set(xlabel="Step", xlim=(0, None))
            axes.locator_params("x", integer=True)
            axes.grid(axis="y", alpha=0.25)
    return {
        "picture": draft.folder.shown(path),
        "table": draft.folder.table(f"training-{name}", log),
    }


def _draw_losses(axes: Axes, losses: pd.DataFrame) -> None:
    for number, (name, loss) in enumerate(losses.items()):
        colour, line = COLOURS[number % len(COLOURS)], LINES[number % len(LINES)]
        dot = "o" if loss.count() == 1 else ""  # one point makes no line
        axes.plot(loss.dropna(), line + dot, color=colour, label=name, linewidth=1.2)
    axes.set_title("Error while training (lower is better)", loc="left")
    if len(losses.columns) > 1:
        axes.legend(fontsize="small")


def _draw_scores(axes: Axes, scores: pd.Series, chosen_step: int | None) -> None:
    axes.plot(scores, "o-", color=COLOURS[0], markersize=4)
    axes.set_title("Score on validation data (higher is better)", loc="left")
    if chosen_step:
        axes.axvline(chosen_step, color=COLOURS[5], linestyle=":", label="The model that was kept")
        axes.legend(fontsize="small")
