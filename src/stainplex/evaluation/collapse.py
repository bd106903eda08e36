"""Whether a model's channels are one picture under several names."""

from collections.abc import Iterator, Sequence

import numpy as np

from stainplex.evaluation.cells import MEASURED, SampleCells
from stainplex.evaluation.tally import MEAN, Scores, Tally
from stainplex.stats.correlation import correlations, product_sums

METRIC = "first_component"
COLLAPSED = 0.95  # of a correlation between two channels, or of the variance of all
DISTINCT = 0.8


def collapse_tallies(samples: Sequence[SampleCells]) -> Iterator[Tally]:
    for metric, source in ((METRIC, ""), (f"{METRIC}_measured", MEASURED)):
        moments = _moments(samples, source)
        yield Tally(metric, MEAN, moments, _first_component, "under two markers vary")


def has_collapsed(scores: Scores) -> bool:
    virtual, measured = (scores.draws[METRIC + end, MEAN][0] for end in ("", "_measured"))
    return virtual >= COLLAPSED and measured < DISTINCT


def copies(samples: Sequence[SampleCells], markers: Sequence[str]) -> dict[str, list[str]]:
    """For each marker, the others that it follows in the prediction but not in the truth."""
    virtual, measured = (correlations(_moments(samples, key).sum(0)) for key in ("", MEASURED))
    is_copy = (virtual >= COLLAPSED) & (measured < DISTINCT)
    return {
        marker: [markers[other] for other in np.flatnonzero(row).tolist()]
        for marker, row in zip(markers, is_copy, strict=True)
    }


def _moments(samples: Sequence[SampleCells], source: str) -> np.ndarray:
    return np.array([product_sums(sample.values[source]) for sample in samples])


def _first_component(moments: np.ndarray) -> np.ndarray:
    """The share of the standardised markers' variance along their first principal component."""
    matrices = np.nan_to_num(correlations(moments))
    varying = np.trace(matrices, axis1=-2, axis2=-1).round()
    return np.linalg.eigvalsh(matrices)[..., -1] / np.where(varying > 1, varying, np.nan)
