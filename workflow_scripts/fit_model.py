"""Train a staining model on the training patients' accepted pairs."""

from pathlib import Path

from stainplex.core.model_folder import copy_model, read_card
from stainplex.jobs.identity import Identity
from stainplex.jobs.step import Job
from stainplex.plan.training import FitModel
from stainplex.staining.card import Card
from stainplex.staining.settings import ModelSettings
from stainplex.staining.training.data import model_markers, pixel_sizes_for
from stainplex.study.digests import pair_digest
from stainplex.study.sources import accepted_pairs


def main(step: FitModel, job: Job) -> None:
    import torch  # It takes seconds, which a job that keeps its model need not spend.

    from stainplex.staining.training.fit import fit_model

    torch.set_num_threads(job.threads)
    fit_model(
        accepted_pairs(step.pairs),
        job.as_started(_settings(step)),
        job.as_started(step.preprocess, "preprocess."),
        step.seed,
        job.scratch / "model",
        job.scratch,
        job.threads,
        job.processes,
        {key: str(folder) for key, folder in step.encoders.items()},
        step.earlier_splits,
        step.nuclear,
    )
    # A marker may have been renamed since training began.
    reuse(step, job, {"fit": job.scratch / "model"})


def identify(step: FitModel, job: Job) -> Identity:
    if parent := step.settings.finetune:
        from stainplex.staining.training.model_spec import PretrainedModel

        # It refuses a parent that has seen a held-out patient, as it must for a finished fit too.
        PretrainedModel.load(parent, step.settings, step.earlier_splits)
    pairs = accepted_pairs(step.pairs)
    markers = model_markers(pairs, _settings(step), step.nuclear)
    contents = {pair.sample: pair_digest(pair, markers, job.threads) for pair in pairs if markers}
    return job.fit_identity(contents, pixel_sizes_for(step.settings, pairs)._asdict())


def reuse(step: FitModel, job: Job, earlier: dict[str, Path]) -> bool:
    """Copy a finished fit to the output, under its markers' present names."""
    card = read_card(earlier["fit"], Card)
    markers = model_markers(accepted_pairs(step.pairs), _settings(step), step.nuclear)
    markers = markers[: len(card.markers)]  # Release 0.3.0 added no nuclear marker at the end.
    if markers != card.markers and job.identity:
        # Only the same pixels in the same order show that a marker has merely been renamed.
        learnt = {sample.content for sample in job.identity.samples}
        if {sample.content for sample in identify(step, job).samples} - {None} <= learnt:
            card = card.with_markers(markers)
    copy_model(earlier["fit"], job.output["fit"], card)
    return True


def _settings(step: FitModel) -> ModelSettings:
    return step.settings.model_copy(update={"markers": step.markers})
