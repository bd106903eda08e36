"""The tables that say who was predicted, by what, and what was missing."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stainplex.outcomes.cases import has_outcome, was_trained_on
from stainplex.outcomes.scores import Arms
from stainplex.stats.concordance import METRICS

NO_OUTCOME = "no outcome: predicted, but not scored"
TRAINED_ON = "trained on: the models know a patient of this name, who is predicted but not scored"
NO_FEATURES = "no features: taken as average"


def predictions_table(cases: pd.DataFrame, arms: Arms, lacking: pd.DataFrame) -> pd.DataFrame:
    """`lacking` is (cases, arms), and true where an arm has no feature of a case."""
    tables = []
    for arm, predicted in arms.items():
        notes = zip(_notes(cases), np.where(lacking[arm], NO_FEATURES, ""), strict=True)
        table = cases.filter(["patient", "sample"]).assign(arm=arm, fold=cases["fold"])
        table = table.join(predicted.filter(regex="^(risk$|p_)")).assign(
            cohort=cases["cohort"],
            has_outcome=has_outcome(cases),
            note=["; ".join(filter(None, own)) for own in notes],
        )
        tables.append(table[predicted.notna().all(axis=1)])
    return pd.concat(tables)


def cases_table(cases: pd.DataFrame, left_out: pd.DataFrame) -> pd.DataFrame:
    """Every patient or sample of the outcome's cohorts, as it was read."""
    reasons = "left out: " + left_out["left_out"]
    parts = cases.assign(note=_notes(cases)), left_out.assign(note=reasons)
    table = pd.concat([part for part in parts if len(part)])
    table = table.filter(["patient", "sample", "cohort", "fold", "label", "time", "event", "note"])
    return table.astype(dict.fromkeys(table.filter(["fold", "event"]), "Int64"))


def arms_table(cases: pd.DataFrame, lacking: pd.DataFrame, arms: Arms) -> pd.DataFrame:
    """For each cohort and each arm that was tried, how many cases it knows nothing of."""
    rows = []
    for cohort, own in lacking.groupby(cases["cohort"]):
        for arm, absent in own.items():
            is_run = arm in arms and arms[arm].loc[own.index].notna().all(axis=None)
            note = "" if is_run else "not run: it has no features here that the fitted cohorts have"
            rows.append([cohort, arm, len(own), absent.sum(), note])
    return pd.DataFrame(rows, columns=["cohort", "arm", "cases", "without_features", "note"])


def omissions_table(omitted: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    """Counts and lists each `what`, `reason` and name that has a reason."""
    table = pd.DataFrame(dict.fromkeys(omitted).keys(), columns=["what", "reason", "name"])
    names = table[table["reason"] != ""].groupby(["what", "reason"])["name"]
    return names.agg(count="size", names="; ".join).reset_index()


def with_verdicts(table: pd.DataFrame, verdicts: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """Each arm's weakest virtual marker, and the names of the doubtful ones."""
    found = [verdicts.get(arm, ("", "")) for arm in table["arm"]]
    return table.assign(verdict=[own[0] for own in found], verdict_note=[own[1] for own in found])


def added_value(scores: pd.DataFrame) -> Iterator[str]:
    """The answer to whether virtual markers add anything, in each cohort."""
    fused = scores[(scores["arm"] == "fused") & scores["metric"].isin(METRICS)]
    for row in fused.dropna(subset="difference").itertuples():
        answer = "add to H&E" if row.difference_low > 0 else "are not shown to add anything to H&E"
        doubt = f" That {row.note}." if row.note else ""
        yield f"In {row.cohort}, virtual markers {answer}: {difference_text(row)}.{doubt}"


def difference_text(fused: Any) -> str:
    """Of that arm's row of the scores."""
    low, high = fused.difference_low, fused.difference_high
    return f"fused less he is {fused.difference:+.2f} ({low:+.2f} to {high:+.2f})"


def caveats(arms: pd.DataFrame) -> Iterator[str]:
    """What a figure must say of a table of arms with their sources and verdicts."""
    virtual = arms[arms["verdict"] != ""]
    for (source, note), own in virtual.groupby(["source", "verdict_note"], sort=False):
        names, doubts = ", ".join(own["arm"].unique()), note or "all reliable"
        yield f"The markers behind {names} are predicted from H&E by model {source} ({doubts})."
    for row in arms.itertuples():
        if row.note:
            yield f"{row.arm} ({row.cohort}) was not run, for want of features."
        elif row.without_features:
            count = f"{row.without_features} of {row.cases}"
            yield f"{row.arm} ({row.cohort}) has no features of {count}, and takes them as average."


def _notes(cases: pd.DataFrame) -> np.ndarray:
    return np.select([was_trained_on(cases), has_outcome(cases)], [TRAINED_ON, ""], NO_OUTCOME)
