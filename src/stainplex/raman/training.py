"""Train the Raman model's autoencoder, ImgAlignNet and diffusion U-Net in turn, on one budget."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from stainplex.core.model_folder import LOSS_LOG, FitRecord, save_model
from stainplex.formats.raman.prepared import PreparedMap, mirrored, tiles_reader
from stainplex.formats.table import write_table
from stainplex.imaging.tiling import Box
from stainplex.nets.budget import Budget
from stainplex.nets.device import on_device
from stainplex.nets.history import History
from stainplex.nets.loop import train
from stainplex.nets.optimisers import Muon
from stainplex.nets.task import Phase, Task
from stainplex.raman.align import ImgAlignNet, he_decoder, he_encoder
from stainplex.raman.card import RamanCard
from stainplex.raman.denoiser import TIMESTEPS, Denoiser, noise_schedule
from stainplex.raman.model import RamanModel
from stainplex.raman.settings import DEFAULT_STEPS, MPP, ModelSize, RamanSample

log = logging.getLogger(__name__)

ByClass = Sequence[Sequence[Path]]
"""The folders of each class's prepared samples."""
Draws = Sequence[np.random.Generator]
"""One random generator for each crop."""

AT_ONCE = 8
"""The size of a micro-batch. A device accumulates gradients over its share of a batch."""
WEIGHT_DECAY, LABEL_SMOOTHING = 1e-5, 0.15
SCALE_RATE = 1e-5
"""The learning rate of the logits' weights and temperature. It is low, so targets must part."""

SHARES = {"autoencoder": 0.04, "alignment": 0.16}
"""These networks' shares of the budget. Diffusion takes the rest."""


class ClassFolders(NamedTuple):
    """The prepared H&E images and maps of one split."""

    he: ByClass
    maps: ByClass

    @classmethod
    def of(cls, samples: Sequence[RamanSample], classes: Sequence[str]) -> "ClassFolders":
        groups = [[sample for sample in samples if sample.label == name] for name in classes]
        he = [[sample.prepared for sample in group if sample.he] for group in groups]
        return cls(he, [[sample.prepared for sample in group if sample.raman] for group in groups])


@dataclass(frozen=True)
class TrainingConfig:
    """The model's size, the samples and the number of processes, which all three tasks share."""

    size: ModelSize
    training: ClassFolders
    validation: ClassFolders
    processes: int = 1


def fit_raman(
    card: RamanCard, config: TrainingConfig, budget: Budget, folder: Path, scratch: Path
) -> None:
    """Trains the model that `card` describes into `folder`, resuming from `scratch`."""
    budget = budget.with_default(DEFAULT_STEPS[card.size])
    histories: dict[str, History] = {}
    fits: dict[str, FitRecord] = {}

    def learn(name: str, task: Callable[[], Task]) -> dict[str, Tensor]:
        log.info("training: %s", name)
        network_budget = _network_budget(budget, name, list(histories.values()))
        trained = train(task, network_budget, card.seed, scratch / name, processes=config.processes)
        histories[name], fits[name] = trained.history, trained.record
        return trained.weights["network"]

    autoencoder = learn("autoencoder", partial(AutoencoderTask, config))
    encoder = {key[2:]: value for key, value in autoencoder.items() if key.startswith("0.")}
    model = RamanModel(card).requires_grad_(False)
    model.align.load_state_dict(learn("alignment", partial(AlignmentTask, config, encoder)))
    targets = model.align.he.targets(model.align.seeds)
    model.denoiser.load_state_dict(learn("diffusion", partial(DiffusionTask, config, targets)))
    steps = {name: history.step for name, history in histories.items()}
    save_model(folder, model.state_dict(), card.model_copy(update={"steps": steps, "fits": fits}))
    rows = [{"network": name} | row for name, history in histories.items() for row in history.rows]
    write_table(folder / LOSS_LOG, pd.DataFrame(rows))


class HeCrops:
    """Draws random crops of labelled H&E images, of every class equally often."""

    def __init__(self, folders: ByClass, side_px: int) -> None:
        self.readers, self.side_px = [list(map(tiles_reader, paths)) for paths in folders], side_px

    def __call__(self, draws: Draws) -> tuple[Tensor, Tensor]:
        """Returns images (n, 3, side, side) from -1 to 1, and their classes."""
        classes = [_any_class(self.readers, rng) for rng in draws]
        crops = [self._crop(self.readers[c], rng) for c, rng in zip(classes, draws, strict=True)]
        return _as_images(np.stack(crops)), torch.tensor(classes)

    def _crop(
        self, readers: Sequence[Callable[[], np.ndarray]], rng: np.random.Generator
    ) -> np.ndarray:
        tiles = readers[rng.choice(len(readers))]()
        rows, columns = (
            mirrored(rng.integers(max(n - self.side_px, 0) + 1) + np.arange(self.side_px), n)
            for n in tiles.shape[1:3]
        )
        return _random_orientation(
            tiles[rng.integers(len(tiles))].take(rows, 0).take(columns, 1), rng
        )


class MapCrops:
    """Draws random crops of labelled Raman maps, of every class equally often."""

    def __init__(self, folders: ByClass, side_px: int) -> None:
        self.maps, self.side_px = [list(map(PreparedMap, paths)) for paths in folders], side_px

    def __call__(self, draws: Draws) -> tuple[Tensor, Tensor]:
        """Returns float16 spectra (n, channels, side, side), and their classes."""
        classes = [_any_class(self.maps, rng) for rng in draws]
        crops = [self._crop(self.maps[c], rng) for c, rng in zip(classes, draws, strict=True)]
        return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2), torch.tensor(classes)

    def _crop(self, maps: Sequence[PreparedMap], rng: np.random.Generator) -> np.ndarray:
        chosen = maps[rng.choice(len(maps))]
        centre = rng.choice(chosen.places)
        y, x = ((centre + rng.random(2)) * chosen.grid.step_um / MPP).astype(int)
        half = self.side_px // 2
        return _random_orientation(
            chosen.read(Box(x - half, y - half, self.side_px, self.side_px), MPP), rng
        )


class _RamanTask(Task):
    """Trains one network on one loss, and validates it by that loss on fixed crops."""

    max_gradient_norm = 1.0

    def __init__(self, network: nn.Module, config: TrainingConfig) -> None:
        self.size, self.modules = config.size, {"network": network}
        self.is_thin = config.size.is_thin
        self.accumulation = math.ceil(config.size.batch / config.processes / AT_ONCE)
        self.optimisers = self.make_optimisers(network)
        self.phases = [
            Phase("loss", tuple(self.optimisers), lambda batch, _: self.loss(network, batch))
        ]
        self.training, self.validation = map(self.sources, (config.training, config.validation))

    @abstractmethod
    def sources(self, samples: ClassFolders) -> dict[str, Any]:
        """The function that draws each part of a batch, for the parts that have samples."""

    @abstractmethod
    def loss(self, network: Any, batch: dict[str, Any]) -> Tensor: ...

    def make_optimisers(self, network: Any) -> dict[str, torch.optim.Optimizer]:
        return {"adamw": self.adamw(list(network.parameters()))}

    def adamw(self, parameters: list[Any]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            parameters, self.size.adamw_rate, weight_decay=WEIGHT_DECAY, fused=True
        )

    def batch(self, seed: int, step: int) -> list[tuple[int, ...]]:
        return [(seed, step, index) for index in range(self.size.batch)]

    def load(self, examples: list[tuple[int, ...]]) -> dict[str, Any]:
        draws = list(map(np.random.default_rng, examples))
        return {name: source(draws) for name, source in self.training.items()}

    def describe(self) -> dict[str, Any]:
        return {"batch_size": self.size.batch, "crop_px": self.he_crop_px}

    @property
    def he_crop_px(self) -> int:
        return self.size.he.crop_px

    def validate(self, modules: Mapping[str, nn.Module]) -> float | None:
        if not self.validation:
            return None
        losses = []
        for first in range(0, 4 * self.size.batch, AT_ONCE):
            draws = list(map(np.random.default_rng, range(first, first + AT_ONCE)))
            batch = {name: source(draws) for name, source in self.validation.items()}
            losses.append(float(self.loss(modules["network"], on_device(batch, self.device))))
        return -float(np.mean(losses))


class AutoencoderTask(_RamanTask):
    """Pretrains the H&E encoder to reconstruct its input."""

    validations = 4

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__(nn.Sequential(he_encoder(config.size), he_decoder(config.size)), config)

    def sources(self, samples: ClassFolders) -> dict[str, Any]:
        return {"he": HeCrops(samples.he, self.he_crop_px)} if any(samples.he) else {}

    def loss(self, network: nn.Module, batch: dict[str, Any]) -> Tensor:
        images, _ = batch["he"]
        return functional.mse_loss(network(images), images)


class AlignmentTask(_RamanTask):
    """Trains ImgAlignNet to classify crops of maps and of H&E."""

    patience = 6

    def __init__(self, config: TrainingConfig, encoder: Mapping[str, Tensor]) -> None:
        network = ImgAlignNet(config.size, len(config.training.he))
        network.he.encoder.load_state_dict(encoder)
        super().__init__(network, config)

    def make_optimisers(self, network: ImgAlignNet) -> dict[str, torch.optim.Optimizer]:
        scales = [each for b in (network.raman, network.he) for each in (b.weights, b.temperature)]
        others = [p for p in network.parameters() if p.requires_grad and p not in set(scales)]
        return {"adamw": self.adamw([{"params": others}, {"params": scales, "lr": SCALE_RATE}])}

    def sources(self, samples: ClassFolders) -> dict[str, Any]:
        he = {"he": HeCrops(samples.he, self.he_crop_px)} if any(samples.he) else {}
        maps = {"raman": MapCrops(samples.maps, self.size.raman.crop_px)}
        return he | maps if any(samples.maps) else he

    def describe(self) -> dict[str, Any]:
        settings = {"map_crop_px": self.size.raman.crop_px, "label_smoothing": LABEL_SMOOTHING}
        return super().describe() | {"settings": settings}

    def loss(self, network: ImgAlignNet, batch: dict[str, Any]) -> Tensor:
        losses = [
            functional.cross_entropy(
                network.get_submodule(name)(images.float(), network.seeds),
                classes,
                label_smoothing=LABEL_SMOOTHING,
            )
            for name, (images, classes) in batch.items()
        ]
        return torch.stack(losses).sum()


class DiffusionTask(_RamanTask):
    """Trains the U-Net to denoise H&E crops."""

    ema_decay = 0.999

    def __init__(self, config: TrainingConfig, targets: Tensor) -> None:
        """`targets` are ImgAlignNet's for H&E. An image is conditioned on all of its class's."""
        self.targets, self.schedule = targets, noise_schedule(config.size)
        super().__init__(Denoiser(config.size), config)

    def make_optimisers(self, network: Denoiser) -> dict[str, torch.optim.Optimizer]:
        if not self.size.muon_rate:
            return super().make_optimisers(network)
        ends = {*network.stem.parameters(), *network.head.parameters()}
        inner = [p for p in network.parameters() if p.ndim == 4 and p not in ends]
        others = [p for p in network.parameters() if p.ndim < 4 or p in ends]
        return {"adamw": self.adamw(others), "muon": Muon(inner, self.size.muon_rate, 0.01)}

    @property
    def he_crop_px(self) -> int:
        return self.size.window_px

    def sources(self, samples: ClassFolders) -> dict[str, Any]:
        crops = HeCrops(samples.he, self.he_crop_px)
        return {"he": lambda draws: self._draw(crops, draws)} if any(samples.he) else {}

    def _draw(self, crops: HeCrops, draws: Draws) -> tuple[Tensor, ...]:
        """Draws images, their classes, and the noise and the timestep of each.

        Each example draws its own noise, so a batch is the same on any number of devices.
        """
        images, classes = crops(draws)
        noise = torch.from_numpy(
            np.stack([rng.standard_normal(images.shape[1:], np.float32) for rng in draws])
        )
        return images, classes, noise, torch.tensor([rng.integers(TIMESTEPS) for rng in draws])

    def loss(self, network: Denoiser, batch: dict[str, Any]) -> Tensor:
        images, classes, noise, timesteps = batch["he"]
        noisy = self.schedule.add_noise(images, noise, timesteps)
        if self.size.prediction_type == "v_prediction":
            noise = self.schedule.get_velocity(images, noise, timesteps)
        conditions = self.targets.to(images.device)[classes, None, None]
        return functional.mse_loss(network(noisy, timesteps, conditions), noise)


def _as_images(rgb: np.ndarray) -> Tensor:
    """Converts uint8 (n, height, width, 3) to (n, 3, height, width) from -1 to 1."""
    return torch.from_numpy(rgb / np.float32(127.5) - 1).permute(0, 3, 1, 2)


def _any_class(members: Sequence[Sequence[object]], rng: np.random.Generator) -> int:
    """Draws the number of a class that has samples."""
    return int(rng.choice([number for number, group in enumerate(members) if group]))


def _random_orientation(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.rot90(crop[:: rng.choice([1, -1])], int(rng.integers(4)))


def _network_budget(budget: Budget, name: str, earlier: list[History]) -> Budget:
    """One network's part of the budget, in steps or minutes, given what earlier ones spent."""
    whole = budget.minutes or budget.total_steps
    spent = sum(history.seconds / 60 if budget.minutes else history.step for history in earlier)
    amount = SHARES[name] * whole if name in SHARES else whole - spent
    if budget.minutes:
        return Budget(minutes=max(amount, 1e-6))
    return Budget(steps=max(round(amount), 1))
