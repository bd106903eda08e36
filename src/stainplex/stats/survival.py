"""Risk sets and the log-rank statistic of many sets of follow-up at once, as permutations need."""

from typing import NamedTuple, Self

import numpy as np


class RiskSets(NamedTuple):
    """Several sets of follow-up, each sorted by time. Every array is (sets, cases)."""

    order: np.ndarray
    """The case at each place, as an index into the flattened array, which is quickest to follow."""
    event: np.ndarray
    tied_events: np.ndarray
    """The events of one time, all counted at its first place, where its cases are all at risk."""

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray) -> Self:
        places = np.arange(time.size).reshape(time.shape)
        order = places[:, :1] + np.argsort(time, axis=1, kind="stable")
        time, event = time.take(order), event.take(order)
        is_first = np.diff(time, prepend=-np.inf) > 0
        first = np.maximum.accumulate(np.where(is_first, places, 0), axis=1)
        tied = np.bincount(first.ravel(), event.ravel(), time.size)
        return cls(order, event, tied.reshape(time.shape))

    def by_time(self, values: np.ndarray) -> np.ndarray:
        """Sort a value of each case by time."""
        return values.take(self.order)

    def by_case(self, values: np.ndarray) -> np.ndarray:
        """Undo `by_time`."""
        unsorted = np.empty(values.size)
        unsorted[self.order] = values
        return unsorted.reshape(values.shape)


def sum_at_risk(values: np.ndarray) -> np.ndarray:
    """Sum values (sets, cases) that are sorted by time, from each place to the end."""
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]


def log_rank_statistics(follow_up: RiskSets, is_high: np.ndarray) -> np.ndarray:
    """Return each set's χ² between two groups, from a mask (sets, cases). One group gives 0."""
    is_high, events = follow_up.by_time(is_high), follow_up.tied_events
    at_risk = np.arange(is_high.shape[1], 0, -1)
    share = sum_at_risk(is_high) / at_risk
    excess = (is_high * follow_up.event - events * share).sum(axis=1)
    variance = events * share * (1 - share) * (at_risk - events) / np.maximum(at_risk - 1, 1)
    return excess**2 / np.where(variance.any(axis=1), variance.sum(axis=1), np.inf)
