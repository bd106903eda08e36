"""The exhaustive search: every shift, angle and flip of a small template, by Fourier transform."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from stainplex.imaging.affine import affine, turn
from stainplex.pairs.extent import Extent
from stainplex.pairs.signals import Plane

ANGLE_STEP_PX = 3.0  # how far the template's corners move from one angle to the next
PEAKS_PER_ANGLE = 3
SAME_PEAK_PX = 4
MIRROR = np.diag([-1.0, 1.0])

RIGID = (np.eye(2),)
STRETCHED = tuple(
    scale * shape
    for scale in (0.88, 1, 1.14)
    for shape in (
        np.eye(2),
        *(turn(a) @ np.diag([1.1, 1 / 1.1]) @ turn(-a) for a in np.arange(4) * np.pi / 4),
    )
)


def search(
    template: Plane, scene: Plane, shapes: Sequence[np.ndarray], count: int
) -> list[np.ndarray]:
    """The `count` distinct poses, best first, in which two bands correlate most, in either sign.

    The template's centre stays inside the scene. `shapes` are the stretches to try.
    """
    extent = template.extent
    reach_px = int(extent.radius / scene.mpp * max(np.linalg.norm(s, 2) for s in shapes)) + 1
    correlator = _Correlator(scene, reach_px, round(extent.side / scene.mpp))
    peaks = []
    for linear in _half_turn(extent.radius / scene.mpp, shapes):
        to_um = affine(np.linalg.inv(linear) * scene.mpp, (reach_px, reach_px), extent.centre)
        turned = template.warped(to_um, (2 * reach_px + 1,) * 2)
        for sign, surface in correlator.surfaces(turned):
            peaks += [(height, sign * linear, xy) for height, xy in _peaks(surface)]
    peaks.sort(key=lambda peak: -peak[0])
    centres_um = (scene.origin_um + np.add(xy, 0.5) * scene.mpp for _, _, xy in peaks)
    poses = (affine(p[1], extent.centre, um) for p, um in zip(peaks, centres_um, strict=True))
    return _distinct(poses, extent, SAME_PEAK_PX * scene.mpp, count)


class _Correlator:
    def __init__(self, scene: Plane, reach_px: int, side_px: int) -> None:
        self.reach_px, self.shape = reach_px, scene.shape
        padded = [cv2.getOptimalDFTSize(max(n, reach_px + 1) + reach_px) for n in scene.shape]
        self.canvas = np.zeros(padded, np.float32)
        self.spectrum = self._transform(scene.values, 0)
        energy = cv2.blur(scene.values**2, (side_px, side_px), borderType=cv2.BORDER_CONSTANT)
        self.gain = 1 / np.sqrt(energy + 0.1 * energy.max() + 1e-12)

    def surfaces(self, turned: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Correlation is convolution with the half-turned template: one transform serves both."""
        spectrum = self._transform(turned / max(cv2.norm(turned), 1e-12), self.reach_px)
        for sign in (1, -1):
            product = cv2.mulSpectrums(self.spectrum, spectrum, 0, conjB=sign > 0)
            surface = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
            yield sign, np.abs(surface[: self.shape[0], : self.shape[1]] * self.gain)

    def _transform(self, values: np.ndarray, centre_px: int) -> np.ndarray:
        self.canvas[:] = 0
        self.canvas[: values.shape[0], : values.shape[1]] = values
        return cv2.dft(np.roll(self.canvas, (-centre_px, -centre_px), (0, 1)))


def _half_turn(radius_px: float, shapes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    steps = 2 * int(np.ceil(np.pi / 2 * radius_px / ANGLE_STEP_PX))
    for angle in np.arange(steps) * np.pi / steps:
        for shape in shapes:
            yield turn(angle) @ shape
            yield turn(angle) @ shape @ MIRROR


def _peaks(surface: np.ndarray) -> Iterator[tuple[float, tuple[int, int]]]:
    gap = 2 * SAME_PEAK_PX
    for _ in range(PEAKS_PER_ANGLE):
        y, x = divmod(int(surface.argmax()), surface.shape[1])
        yield float(surface[y, x]), (x, y)
        surface[max(y - gap, 0) : y + gap + 1, max(x - gap, 0) : x + gap + 1] = 0


def _distinct(
    poses: Iterator[np.ndarray], extent: Extent, apart_um: float, count: int
) -> list[np.ndarray]:
    kept = [next(poses)]
    for pose in poses:
        if len(kept) == count:
            break
        if extent.distance(pose, np.array(kept)).min() > apart_um:
            kept.append(pose)
    return kept
