"""Fits a staining model: registered pairs in, a model folder out."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stainplex.core.markers import Channel, find_channels
from stainplex.core.model_folder import LOSS_LOG
from stainplex.core.pair import Pair
from stainplex.errors import StainplexError
from stainplex.imaging.scaling import Scaling
from stainplex.nets.loop import load_checkpoint, train
from stainplex.nets.networks import window_px_of
from stainplex.nets.task import Task
from stainplex.settings import PreprocessSettings
from stainplex.staining.card import Card
from stainplex.staining.settings import ModelSettings
from stainplex.staining.training.crops import TrainingSetup
from stainplex.staining.training.data import Fields, pixel_sizes_for, prepare_data
from stainplex.staining.training.model_spec import ModelSpec, PretrainedModel, new_model_spec

log = logging.getLogger(__name__)


def fit_model(
    pairs: Sequence[Pair],
    settings: ModelSettings,
    preprocess: PreprocessSettings,
    seed: int,
    folder: Path,
    scratch: Path,
    threads: int = 1,
    processes: int = 1,
    encoders: Mapping[str, str] | None = None,
    splits: Mapping[str, str] | None = None,
    nuclear: Sequence[str] | None = None,
) -> None:
    """Train a staining model, and write it to a folder for `load_model`.

    Args:
        pairs: Pairs whose two images show the same field. Those of the split `train` are learnt,
            those of `validation` choose the weights that are kept, and no others are read.
        settings: The recipe, markers, pixel sizes and budget.
        preprocess: How the measured intensities become values from 0 to 1.
        seed: Fixes the initial weights and the crops.
        folder: Where the model is written.
        scratch: Holds the unpacked pairs and the checkpoint. A stopped fit resumes from it, so
            give each new fit a new one.
        threads: How many cores read the pairs.
        processes: How many processes share each batch: one for each GPU.
        encoders: The local folder of each of `settings.encoders` that was named on the hub.
        splits: In fine-tuning, this study's split of each patient that the model has seen.
        nuclear: The nuclear markers, if their names are not the usual ones. The first is learnt
            even if `settings.markers` has none of them.
    """
    if not _patients(pairs, "train"):
        raise StainplexError(
            "no training patient has an accepted pair; see results/pairs/summary.csv for the "
            "reasons, and results/split/patients.csv for the split"
        )
    pretrained = (
        PretrainedModel.load(settings.finetune, settings, splits or {})
        if settings.finetune
        else None
    )
    settings = settings.at(sizes := pixel_sizes_for(settings, pairs))
    log.info("the model reads H&E at %g µm per pixel, and writes markers at %g µm", *sizes)
    folders = {key: Path(name) for key, name in (encoders or settings.encoders).items()}
    data = scratch / "data"
    scaling = prepare_data(pairs, settings, preprocess, data, threads, nuclear)
    if not len(Fields(data / "train").blocks):
        raise StainplexError(
            "every pixel of the training pairs is excluded or off the H&E; see their overlay.png"
        )
    if pretrained:
        spec = pretrained.spec(scaling.markers, settings.lora_rank)
    else:
        encoder = folders.get("encoder")
        spec = new_model_spec(settings, len(scaling.markers), encoder, _began_with_unet(scratch))
    task = TaskMaker(settings, spec, data, scaling, folders.get("contrastive_encoder"), pretrained)
    trained = train(task, settings, seed, scratch, processes=processes)
    card = Card(
        **settings.model_dump(include={"recipe", "input_mpp", "output_mpp"}),
        markers=scaling.markers,
        nuclear=[name for name in scaling.markers if _is_one_of(name, nuclear or ())],
        scaling=scaling,
        network=spec.network,
        encoder=settings.encoder and _without_path(settings.encoder),
        seed=seed,
        steps=trained.history.step,
        chosen_step=trained.record.chosen_step,
        preprocess=preprocess,
        fit=trained.record.model_copy(update={"settings": _encoder_settings(settings)}),
        training_patients=_patients(pairs, "train"),
        validation_patients=_patients(pairs, "validation"),
    )
    spec.save(folder, trained.weights["network"], pretrained.added_to(card) if pretrained else card)
    shutil.copyfile(scratch / LOSS_LOG, folder / LOSS_LOG)


@dataclass(frozen=True)
class TaskMaker:
    """Builds the network and its recipe's task. Each training process calls it for itself."""

    settings: ModelSettings
    spec: ModelSpec
    data: Path
    scaling: Scaling
    contrastive_encoder: Path | None = None
    pretrained: PretrainedModel | None = None

    def __call__(self) -> Task:
        network, window_px = self.spec.build(), window_px_of(self.spec.network)
        task = self.settings.chosen_recipe.task(
            TrainingSetup(
                network, self.settings, self.data, self.scaling, window_px, self.contrastive_encoder
            )
        )
        if self.pretrained:
            self.pretrained.load_weights(task, self.scaling.markers)
        return task


def _began_with_unet(scratch: Path) -> bool:
    """Whether a fit resumes from a checkpoint of `unet`, the default network of 0.3.0."""
    checkpoint = load_checkpoint(scratch)
    return bool(checkpoint and "network.expand.conv.weight" in checkpoint.learner["live"])


def _is_one_of(marker: str, names: Sequence[str]) -> bool:
    return bool(find_channels(marker, [Channel(name) for name in names]))


def _encoder_settings(settings: ModelSettings) -> dict[str, Any]:
    """The settings of LoRA and of the contrastive loss, for the card's record of the fit."""
    stated: dict[str, Any] = {"lora_rank": settings.lora_rank}
    if encoder := settings.encoders.get("contrastive_encoder"):
        stated["contrastive_encoder"] = _without_path(encoder)
        stated["contrastive_markers"] = settings.contrastive_markers
    return stated


def _without_path(encoder: str) -> str:
    """An encoder's name for the card. A card travels, so of a folder it states only the name."""
    return Path(encoder).resolve().name if Path(encoder).is_dir() else encoder


def _patients(pairs: Sequence[Pair], split: str) -> list[str]:
    """The sorted names of the patients who have a pair in this split."""
    return sorted({pair.patient for pair in pairs if pair.split == split})
