"""For `stainplex check`: the jobs of the study's DAG, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from stainplex.cli.check_types import ExpectedTypes, expected_types
from stainplex.cli.dag import all_jobs, planned
from stainplex.errors import StainplexError
from stainplex.evaluation.verdicts import MIN_PATIENTS
from stainplex.jobs.step import Step
from stainplex.outcomes.detectable import detectable_effect
from stainplex.outcomes.selection import fitted_cases
from stainplex.plan.cell_types import TypeCells
from stainplex.plan.cells import VirtualCells
from stainplex.plan.comparisons import CompareGroups
from stainplex.plan.config import MEASURED
from stainplex.plan.encoders import FetchEncoder
from stainplex.plan.evaluation import ScoreModel
from stainplex.plan.immune import ImmuneDensities
from stainplex.plan.morphology import MORPHOLOGY, MorphologyCells
from stainplex.plan.nuclei import FitNuclei
from stainplex.plan.origins import Fit
from stainplex.plan.outcome_design import design_of
from stainplex.plan.outcomes import ScoreOutcome
from stainplex.plan.pairs import Pair
from stainplex.plan.qc import MeasureImage
from stainplex.plan.raman import GenerateHe
from stainplex.plan.spatial import SpatialStatistics
from stainplex.plan.staining import StainSlide
from stainplex.plan.study import Study
from stainplex.plan.targets import why_empty
from stainplex.plan.tokens import LearnTransformer, Tokenise
from stainplex.plan.training import FitModel, PublishModel
from stainplex.plan.untyped_cells import FitBatches
from stainplex.report import words

NAMES_SHOWN = 3
Kind = TypeVar("Kind", bound=Step)
PlanLine = tuple[str, str]
"""A target, and what it will do."""


def plan_lines(study: Study | None, problems: list[str]) -> list[str]:
    """Say what will run. If Snakemake refuses a study that has no `problems`, add its reason."""
    try:
        lines = _what_will_run(study) if study else []
    except StainplexError as error:
        problems += [] if problems else [str(error)]
        lines = []
    if not lines:
        return ["Nothing can run until that is fixed." if problems else "Nothing will run."]
    return ["Once that is fixed, this will run:" if problems else "This will run:", *lines]


def _what_will_run(study: Study) -> list[str]:
    """Describe the jobs of the target `all`, or return nothing if no stage has any."""
    plan = _Plan(study)
    lines = [
        *plan.images(),
        *plan.staining(),
        *plan.cells(),
        *plan.tokens(),
        *plan.spatial(),
        *plan.outcomes(),
    ]
    if not lines:
        return []
    lines.append(("report", "results/report/index.html"))
    return [*(f"  {target:<9} {what}" for target, what in lines), plan.total()]


class _Plan:
    """The jobs that Snakemake plans. Each public method describes those of some stages."""

    def __init__(self, study: Study) -> None:
        self._study, self._jobs = study, list(planned(study, all_jobs()).jobs.values())

    def images(self) -> Iterator[PlanLine]:
        if names := self._values(MeasureImage, "sample"):
            yield "qc", f"check {_listed(names, 'multiplex image')}"
        for fit, _ in self._of(FitBatches):
            batches = words.listed(sorted(set(filter(None, fit.batches.values())))) or "none"
            yield "qc", f"correct the cells of the batches that have training samples: {batches}"
        if names := self._values(Pair, "sample"):
            yield "pairs", f"register {_listed(names, 'pair')}"
        for step, _ in self._of(FetchEncoder):
            yield "encoders", f"download {step.name}"

    def staining(self) -> Iterator[PlanLine]:
        fits = {fit.model: fit for fit, _ in self._of(FitModel)}
        for step, wildcards in self._of(PublishModel):
            name = wildcards["model"]
            how = self._fit(fits[name]) if name in fits else f"taken from {step.from_}"
            yield "train", f"{name}: {how}"
        if scored := self._of(ScoreModel):
            models, pairs = self._values(ScoreModel, "model"), scored[0][0].test.pairs
            names, patients = [pair.sample for pair in pairs], {pair.patient for pair in pairs}
            caveat = _no_verdict(len(patients), "test")
            yield "evaluate", f"{', '.join(models)} on {_listed(names, 'test pair')}{caveat}"
        elif fits:
            yield "evaluate", f"nothing, as {why_empty(self._study, 'evaluate')}"
        for model, names in self._samples_by_model(StainSlide).items():
            yield "stain", f"{_listed(names, 'slide')} with {model}"

    def cells(self) -> Iterator[PlanLine]:
        for fit, _ in self._of(FitNuclei):
            names = [image.sample for image in fit.images]
            yield "cells", f"train a network for nuclei on {_listed(names, 'outlined image')}"
        if names := self._values(MorphologyCells, "sample"):
            yield "cells", f"tissue area and the nuclei of {_listed(names, 'slide')}"
        sources = {MEASURED: self._values(TypeCells, "sample")}
        sources |= self._samples_by_model(VirtualCells)
        types = {key: expected_types(self._study, key) for key, names in sources.items() if names}
        for source, expected in types.items():
            what = f"{_kind(source)}, {'with' if expected.names else 'without'} types"
            note = expected.note and f": {expected.note}"
            yield "cells", f"{what}, in {_listed(sources[source], 'sample')}{note}"
        for step, _ in self._of(ImmuneDensities):
            for source in dict.fromkeys(counted.source for counted in step.samples):
                yield "immune", self._densities(source, sources[source], types[source])

    def tokens(self) -> Iterator[PlanLine]:
        trained = self._values(LearnTransformer, "source")
        for step, wildcards in self._of(Tokenise):
            source, names = wildcards["source"], [cells.sample for cells in step.samples]
            how = ", with a transformer" if source in trained else ""
            yield "tokens", f"{_kind(source)} cells of {_listed(names, 'sample')}{how}"

    def spatial(self) -> Iterator[PlanLine]:
        for step, wildcards in self._of(SpatialStatistics):
            samples = _listed([own.sample for own in step.samples], "sample")
            yield "spatial", f"{_kind(wildcards['source'])}, in {samples}"
        for compared, wildcards in self._of(CompareGroups):
            sizes = Counter(compared.groups.values())
            groups = (
                f"{name} ({words.counted(sizes[name], 'patient')})" for name in compared.order
            )
            yield "spatial", f"the comparison {wildcards['comparison']}: {words.listed(groups)}"

    def outcomes(self) -> Iterator[PlanLine]:
        for name in self._values(ScoreOutcome, "outcome"):
            design = design_of(self._study, name)
            kept = [case for case in design.cases if not case["left_out"]]
            cases = fitted_cases(kept) or kept  # With `from`, none is fitted.
            patients = _listed(sorted({case["patient"] for case in cases}), "patient")
            yield "outcomes", f"{name}: {', '.join(design.arms)} on {patients}"
            if any(case.get("label", case.get("time")) is not None for case in cases):
                yield "outcomes", f"{name}: {detectable_effect(cases)}"
        if maps := self._values(GenerateHe, "sample"):
            yield "raman", f"a class and a generated H&E for {_listed(maps, 'map')}"

    def total(self) -> str:
        fits = sorted(job.name for job in self._jobs if isinstance(job.step, Fit))
        return f"That is {words.counted(len(self._jobs), 'job')}." + (
            f" Those that learn: {', '.join(fits)}." if fits else ""
        )

    def _of(self, kind: type[Kind]) -> list[tuple[Kind, dict[str, str]]]:
        """The steps of one kind with their wildcards, in the order of their jobs' names."""
        jobs = sorted(self._jobs, key=lambda job: job.name)
        return [(job.step, job.wildcards) for job in jobs if isinstance(job.step, kind)]

    def _values(self, kind: type[Step], wildcard: str) -> list[str]:
        return [wildcards[wildcard] for _, wildcards in self._of(kind)]

    def _samples_by_model(self, kind: type[Step]) -> dict[str, list[str]]:
        samples = defaultdict(list)
        for _, wildcards in self._of(kind):
            samples[wildcards["model"]].append(wildcards["sample"])
        return samples

    def _fit(self, fit: FitModel) -> str:
        train = [pair.sample for pair in fit.pairs if pair.split == "train"]
        validation = [pair.patient for pair in fit.pairs if pair.split == "validation"]
        how = f"{fit.settings.recipe} on {_listed(train, 'pair')}, validated on {len(validation)}"
        how += _no_verdict(len(set(validation)), "validation")
        is_frozen = self._study.config.models[fit.model].frozen
        return f"frozen, so it is kept once it exists; until then, {how}" if is_frozen else how

    def _densities(self, source: str, samples: list[str], types: ExpectedTypes) -> str:
        wanted = self._study.config.immune.cell_type
        if types.has(wanted):
            return f"{wanted} densities in {_kind(source)} cells of {_listed(samples, 'sample')}"
        cause = "they have no types"
        if types.names:
            cause = f"no type is named {wanted!r}, only {words.listed(types.names)}"
            cause += "; set `immune.cell_type` or `cell_types`"
        return f"no densities in {_kind(source)} cells, as {cause}"


def _no_verdict(patients: int, split: str) -> str:
    if patients >= MIN_PATIENTS:
        return ""
    return f"; no marker gets a verdict here, which needs {MIN_PATIENTS} {split} patients"


def _kind(source: str) -> str:
    return source if source in (MEASURED, MORPHOLOGY) else f"virtual ({source})"


def _listed(names: Sequence[str], noun: str) -> str:
    """Counts and names some things, as in `5 pairs (A, B, C, …)`."""
    shown = ", ".join(names[:NAMES_SHOWN]) + (", …" if names[NAMES_SHOWN:] else "")
    return words.counted(len(names), noun) + (shown and f" ({shown})")
