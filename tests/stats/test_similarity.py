import numpy as np
import pytest
import torch
from scipy import ndimage
from torchmetrics.functional import image as peer

from stainplex.errors import StainplexError
from stainplex.imaging.tiling import tile_grid
from stainplex.stats.similarity import HALO_PX, similarity, similarity_sums


def images(shape, seed=0):
    """Blobs, and the same with other blobs and noise added."""
    rng = np.random.default_rng(seed)
    first, other = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 2, 2)) * 2
    second = first + other + rng.normal(0, 0.05, shape)
    return np.float32(first.clip(0, 1)), np.float32(second.clip(0, 1))


@pytest.mark.parametrize("shape", [(80, 80), (161, 161), (203, 330)])
def test_all_three_equal_torchmetrics(shape):
    first, second = images(shape)
    x, y = (torch.from_numpy(image)[None, None] for image in (first, second))
    expected = (
        peer.multiscale_structural_similarity_index_measure(
            x, y, sigma=1.0, kernel_size=5, data_range=1.0
        ),
        peer.peak_signal_noise_ratio(x, y, data_range=1.0),
        peer.root_mean_squared_error_using_sliding_window(x, y, window_size=8),
    )
    np.testing.assert_allclose(similarity(first, second), expected, atol=1e-4)


def test_anticorrelated_images_score_zero_and_equal_ones_one():
    noise = np.random.default_rng(0).random((192, 192))
    assert similarity(noise, 1 - noise).ms_ssim == 0
    assert similarity(noise, noise) == pytest.approx((1, 100, 0))


@pytest.mark.parametrize("side", [1, 9, 64, 79])
def test_a_small_image_has_a_psnr_but_no_ms_ssim(side):
    scores = similarity(*images((side, side)))
    assert np.isnan(scores.ms_ssim)
    assert np.isfinite(scores.psnr)


@pytest.mark.parametrize("shape", [(300, 261), (257, 390)])
def test_tiles_add_up_to_the_whole(shape):
    first, second = images(shape)
    second[100:104, 30:35] = np.nan
    sums = 0
    for core, window in tile_grid(shape, 128, HALO_PX):
        inside = core._replace(x=core.x - window.x, y=core.y - window.y)
        sums += similarity_sums(first[window.slices], second[window.slices], inside)
    np.testing.assert_allclose(sums, similarity_sums(first, second), rtol=1e-4)


def test_what_was_not_measured_is_left_out():
    first, second = images((200, 400))
    gappy = second.copy()
    gappy[:, 320:] = np.nan
    expected = similarity(first[:, :320], second[:, :320])
    np.testing.assert_allclose(similarity(first, gappy), expected, rtol=0.01)


@pytest.mark.parametrize("shapes", [[(90, 90), (99, 99)], [(0, 9)] * 2, [(3, 90, 90)] * 2])
def test_what_is_not_two_images_of_one_size_is_refused(shapes):
    with pytest.raises(StainplexError, match="one height and width"):
        similarity(*map(np.zeros, shapes))


def test_nested_lists_score_as_arrays_do():
    first, second = images((80, 90))
    assert similarity(first.tolist(), second.tolist()) == similarity(first, second)
