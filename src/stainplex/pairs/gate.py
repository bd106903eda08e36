"""Whether a pose stands far enough above the unrelated ones to be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stainplex.imaging.affine import apply
from stainplex.pairs.extent import Extent
from stainplex.pairs.template import Candidate

FOUND_SCORE = 2.0
ALIGNED_SCORE = 0.4
UNRELATED_SHARE = 0.12  # of the field's side: poses further apart than this are different answers
CHANCE_NATS = 40.0  # what a best pose reaches by chance, should the search offer no rival
MOST_COPIES = 8


class Verdict(NamedTuple):
    """`score` is the pose's mutual information over that of the best unrelated pose."""

    pose: np.ndarray
    score: float
    copies: tuple[np.ndarray, ...] = ()  # centres of places that match about equally well


def judge_search(
    candidates: Sequence[Candidate], field: Extent, hint_um: np.ndarray | None
) -> Verdict:
    places = _unrelated(sorted(candidates, key=lambda c: -c.information), field)
    if hint_um is not None:
        places = _settle(places, field, hint_um)
    best = places[0]
    centres = tuple(apply(copy.pose, field.centre) for copy in _outstanding(places))
    apart = any(np.hypot(*(centre - centres[0])) > field.side / 2 for centre in centres)
    return Verdict(best.pose, score(best, places, field), centres if apart else ())


def score(candidate: Candidate, rivals: Sequence[Candidate], field: Extent) -> float:
    unrelated = (rival.information for rival in rivals if _differ(candidate, rival, field))
    return candidate.information / max([CHANCE_NATS, *unrelated])


def _differ(first: Candidate, second: Candidate, field: Extent) -> bool:
    return bool(field.distance(first.pose, second.pose) > UNRELATED_SHARE * field.side)


def _unrelated(ranked: Sequence[Candidate], field: Extent) -> list[Candidate]:
    places: list[Candidate] = []
    for candidate in ranked:
        if len(places) <= 2 * MOST_COPIES and all(_differ(candidate, p, field) for p in places):
            places.append(candidate)
    return places


def _outstanding(places: list[Candidate]) -> list[Candidate]:
    """The leading places that would each pass the gate but for one another."""
    nats = np.array([max(place.information, CHANCE_NATS) for place in places] + [CHANCE_NATS])
    gaps = np.flatnonzero(
        (nats[:-1] >= FOUND_SCORE * nats[1:])[: min(MOST_COPIES, len(places) - 1)]
    )
    return places[: gaps[-1] + 1] if len(gaps) else []


def _settle(places: list[Candidate], field: Extent, hint_um: np.ndarray) -> list[Candidate]:
    """Drop the copies of the field that lie plainly further from the hint than the nearest."""
    copies = _outstanding(places)
    if not copies:
        return places
    away_um = np.array([np.hypot(*(apply(c.pose, field.centre) - hint_um)) for c in copies])
    near = away_um < max(2 * away_um.min(), away_um.min() + field.side / 2)
    return [c for c, keep in zip(copies, near, strict=True) if keep] + places[len(copies) :]
