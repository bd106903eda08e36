import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional

from stainplex.imaging.tiling import Box, tile_grid
from stainplex.nets.layer_net import LayerNet
from stainplex.nets.layers import IMAGE, Add, Architecture, Conv, Shrink
from stainplex.nets.networks.histoplexer import histoplexer
from stainplex.nets.networks.resunet import resunet
from stainplex.nets.networks.unet import unet
from stainplex.nets.quiet_openvino import compile_for_cpu, has_bfloat16, may_use_bfloat16
from stainplex.staining.inference import choice, compiled, engine, schedule
from stainplex.staining.inference.cpu import CpuBackend
from stainplex.staining.inference.kernels import TYPICAL_LEVEL, Kernel, fold_kernels
from stainplex.staining.inference.matrix import matrix_conv
from stainplex.staining.inference.precision import as_bfloat16
from stainplex.staining.inference.torch_backend import GPU_TILE_PX, TorchBackend

ROUNDING = 0.5 / 255 + 1e-4
SMALL_UNET = unet(3, downscale=2, widths=(8, 8, 16, 16))
SMALL_RESUNET = resunet(3, downscale=2, widths=(8, 16), blocks=(1, 1))
RESIDUAL = Architecture(
    (
        Conv("stem", (IMAGE,), 8, "down"),
        Conv("a", ("stem",), 8),
        Conv("b", ("a",), 8, slope=1),
        Add("block", ("stem", "b"), 8),
        Conv("down", ("block",), 16, "down"),
        Conv("c", ("down",), 16, slope=1),
        Conv("shortcut", ("block",), 16, "down", kernel=1, slope=1),
        Add("lower", ("c", "shortcut"), 16, slope=0.1),
        Conv("deep", ("lower",), 16, "down"),
        Conv("deep_up", ("deep",), 16, "up"),
        Conv("up", ("lower", "deep_up"), 8, "up", slope=1),
        Add("long_skip", ("up", "block", "stem"), 8, slope=1),
        Conv("head", ("long_skip",), 3, kernel=1, norm=False, slope=1),
    )
)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return torch.device(request.param)


def noise(shape):
    return np.random.default_rng(1).integers(0, 256, (*shape, 3), np.uint8)


def cpu(architecture, weights):
    return CpuBackend(fold_kernels(architecture, weights))


def engine_over(rgb, architecture, weights, backend=cpu):
    padded = np.pad(rgb, [(0, 256), (0, 256), (0, 0)], constant_values=255)
    architecture = architecture.pruned()
    backend = backend(architecture, weights)
    return engine.Engine(architecture, backend, lambda box: padded[box.slices], rgb.shape[:2])


def stitched(runner, shape, threads=2):
    image = np.zeros(shape)
    for box, pixels in runner.run([tile.core for tile in tile_grid(shape[1:], 128)], threads):
        image[:, *box.slices] = pixels / 255
    return image


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [
        (histoplexer(4), (1100, 2100)),
        (histoplexer(4), (90, 130)),
        (histoplexer(4, "singlescale"), (1100, 300)),
        (histoplexer(2, "sameres"), (40, 1100)),
        (unet(3, downscale=2), (301, 2250)),
        (resunet(3, downscale=2), (1101, 1430)),
        (resunet(2), (3, 5)),
        (RESIDUAL, (1101, 1430)),
        (RESIDUAL, (3, 5)),
        (unet(1, downscale=1, widths=(8, 8, 8)), (33, 1027)),
        (unet(2, downscale=8, widths=(8, 8)), (1, 1)),
    ],
)
def test_tiles_equal_one_pass(architecture, shape, random_weights, one_pass, monkeypatch):
    monkeypatch.setattr(schedule, "STRIP_PX", 640)
    monkeypatch.setattr(engine, "MIN_COMPILED_TILES", 0)
    rgb, weights = noise(shape), random_weights(architecture)
    expected = one_pass(architecture, weights, rgb)
    assert ((expected > 0) & (expected < 1)).mean() > 0.5
    found = stitched(engine_over(rgb, architecture, weights), expected.shape)
    assert np.abs(found - expected).max() < ROUNDING


@pytest.mark.parametrize("is_new_cpu", [False, True])
def test_large_layers_are_exact_on_either_kind_of_cpu(
    is_new_cpu, random_weights, one_pass, monkeypatch
):
    monkeypatch.setattr("stainplex.staining.inference.cpu.has_bfloat16", lambda: is_new_cpu)
    architecture, rgb = histoplexer(2), noise((1100, 2100))
    weights = random_weights(architecture)
    stages = schedule.split_into_stages(architecture.pruned())[1:]
    kernels = fold_kernels(architecture, weights)
    assert all(map(CpuBackend(kernels).compiled, stages)) == is_new_cpu
    monkeypatch.setattr(engine, "MIN_COMPILED_TILES", 0)
    expected = one_pass(architecture, weights, rgb)
    found = stitched(engine_over(rgb, architecture, weights), expected.shape)
    assert np.abs(found - expected).max() < ROUNDING


@pytest.mark.parametrize("architecture", [histoplexer(4), SMALL_UNET, SMALL_RESUNET, RESIDUAL])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 0.01), (torch.float16, 0.01), (torch.bfloat16, 0.04)],
    ids=str,
)
def test_the_torch_backend_agrees(architecture, device, dtype, tolerance, random_weights, one_pass):
    rgb, weights = noise((300, 1200)), random_weights(architecture)
    expected = one_pass(architecture, weights, rgb)
    runner = engine_over(
        rgb, architecture, weights, lambda *net: TorchBackend(fold_kernels(*net), device, dtype)
    )
    assert np.abs(stitched(runner, expected.shape) - expected).max() < tolerance


def test_a_residual_block_is_as_one_would_write_it_and_both_branches_learn():
    network, image = LayerNet(RESIDUAL), torch.rand(2, 3, 16, 16)
    stem = network.stem(image)
    expected = (stem + network.b.norm(network.b.conv(network.a(stem)))).relu()
    torch.testing.assert_close(network.features(image)["block"], expected)
    network(image).square().sum().backward()
    assert all(block.conv.weight.grad.any() for block in network.children())


@pytest.mark.parametrize(
    "other", [Conv("b", ("a",), 4), Conv("b", ("a",), 3, "down"), Shrink("b", 2)], ids=str
)
def test_a_sum_of_unlike_layers_is_refused(other):
    with pytest.raises(ValueError, match="sum must add layers of its size and width"):
        Architecture((Conv("a", (IMAGE,), 3, "down"), other, Add("sum", ("a", "b"), 3)))


def test_scattered_boxes_are_exact_and_read_only_their_surroundings(random_weights, one_pass):
    rgb, weights, rng = noise((1500, 2100)), random_weights(SMALL_UNET), np.random.default_rng(2)
    expected = one_pass(SMALL_UNET, weights, rgb)
    runner, reads = engine_over(rgb, SMALL_UNET, weights), []
    runner.read = lambda box, read=runner.read: reads.append(box) or read(box)
    for _ in range(10):
        reads.clear()
        boxes = [Box(*rng.integers(1, (1000, 700, 50, 50)).tolist()) for _ in range(2)]
        found = dict(runner.run(boxes, threads=2))
        for box in boxes:
            assert np.abs(found[box] / 255 - expected[:, *box.slices]).max() < ROUNDING
        assert sum(box.width * box.height for box in reads) < rgb[..., 0].size / 3


def test_glass_between_pieces_of_tissue_is_not_read(random_weights, one_pass):
    architecture, rgb, reads = histoplexer(1), noise((256, 6000)), []
    weights, boxes = random_weights(architecture), [Box(0, 0, 30, 64), Box(1400, 9, 100, 20)]
    runner, expected = engine_over(rgb, architecture, weights), one_pass(architecture, weights, rgb)
    runner.read = lambda box, read=runner.read: reads.append(box) or read(box)
    for box, pixels in runner.run(boxes, threads=2):
        assert np.abs(pixels / 255 - expected[:, *box.slices]).max() < ROUNDING
    assert all(box.right <= 1024 or box.x >= 4096 for box in reads)


def test_threads_do_not_change_the_result(random_weights):
    rgb, weights = noise((1100, 2200)), random_weights(SMALL_UNET)
    one, three = (
        stitched(engine_over(rgb, SMALL_UNET, weights), (3, 550, 1100), n) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


def test_a_uniform_slide_shows_no_tile_edges(random_weights):
    """The network itself repeats with its stride, so that is the shift at which to compare."""
    architecture, rgb = histoplexer(1), np.full((256, 3072, 3), (200, 120, 180), np.uint8)
    found = stitched(engine_over(rgb, architecture, random_weights(architecture)), (1, 64, 768))
    for shift in (64, 128):
        np.testing.assert_allclose(
            found[..., 192:576], found[..., 192 + shift : 576 + shift], atol=0.004
        )


def test_maps_are_freed_as_the_sweep_goes_down(random_weights):
    architecture = Architecture((Conv("small", (IMAGE,), 1, "down"),))
    backend = cpu(architecture, random_weights(architecture))
    reads, held = [], []

    def read(box):
        tile = np.zeros((box.height, box.width, 3), np.uint8)
        reads.append(weakref.ref(tile))
        return tile

    boxes = [tile.core for tile in tile_grid((20_000, 32), 512)]
    for _ in engine.Engine(architecture, backend, read, (40_000, 64)).run(boxes, threads=1):
        held.append(sum(tile() is not None for tile in reads))
    assert len(reads) > 50
    assert max(held) <= 2


def test_a_failed_read_is_raised_and_no_thread_hangs(random_weights):
    runner = engine_over(noise((64, 4000)), SMALL_UNET, random_weights(SMALL_UNET))
    runner.read = lambda box: 1 / 0
    with pytest.raises(ZeroDivisionError):
        stitched(runner, (3, 32, 2000), threads=4)


def test_the_cpu_runtime_loads_no_telemetry_and_writes_nothing_at_home(tmp_path):
    script = """if True:
        import sys
        def forbid_sockets(event, _):
            assert not event.startswith(("socket.", "subprocess.", "os.fork")), event
        sys.addaudithook(forbid_sockets)
        import numpy as np
        from stainplex.nets.layers import IMAGE, Architecture, Conv
        from stainplex.staining.inference.compiled import CompiledStage, Kernel, Stage
        layer, ones = Conv("a", (IMAGE,), 1, kernel=1), np.ones((1, 3, 1, 1), "f")
        stage = Stage(Architecture((layer,)), (layer,), ("a",))
        compiled = CompiledStage(stage, {"a": Kernel(ones, ones[0, 0, 0], "same", 0)}, "float32")
        print(compiled.run()["a"].min())
        print([name for name in sys.modules if "telemetry" in name or name == "torch"])
    """
    environment = os.environ | {"HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["255", "[]"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("step", ["down", "same", "up"])
def test_matrix_products_equal_torchs_convolution_on_any_shape(step):
    rng = np.random.default_rng(0)
    kernel = Kernel(rng.normal(size=(3, 5, 3, 3)).astype("f"), np.float32([1, 0, -1]), step, 0.2)
    for shape in [(3, 3), *rng.integers(3, 12, (20, 2))]:
        array = rng.normal(size=(*shape, 5)).astype("f")
        x = torch.from_numpy(array).permute(2, 0, 1)[None]
        x = functional.interpolate(x, scale_factor=2 if step == "up" else 1)
        x = functional.conv2d(x, *map(torch.from_numpy, kernel[:2]), stride=kernel.stride)
        expected = functional.leaky_relu(x, 0.2)[0].permute(1, 2, 0)
        np.testing.assert_allclose(matrix_conv(kernel)(array), expected, atol=1e-4)


def test_the_emulated_rounding_is_torchs():
    values = torch.randn(1000, generator=torch.manual_seed(0))
    np.testing.assert_array_equal(as_bfloat16(values.numpy()), values.bfloat16().float())


def test_rounding_a_kernel_leaves_its_response_to_typical_tissue(random_weights):
    architecture = histoplexer(1)
    kernel = fold_kernels(architecture, random_weights(architecture))["encoder_2"]
    typical = np.zeros((3, 3, 19), np.float32)
    typical[..., 16:] = TYPICAL_LEVEL
    rounded = kernel.rounded()
    exact, found, uncorrected = (
        matrix_conv(one)(typical) for one in (kernel, rounded, rounded._replace(bias=kernel.bias))
    )
    np.testing.assert_array_equal(rounded.weight, as_bfloat16(kernel.weight))
    assert np.abs(found - exact).max() < 1e-6 < 1e-4 < np.abs(uncorrected - exact).max()


@pytest.mark.parametrize("refusals", [0, 1, 2])
def test_the_first_stage_is_the_first_to_stay_in_float32(
    refusals, random_weights, one_pass, monkeypatch
):
    if not has_bfloat16():  # The same graphs then run in float32, with the rounded weights.
        monkeypatch.setattr(compiled, "compile_for_cpu", lambda graph, **_: compile_for_cpu(graph))
    verdicts = iter([False] * refusals + [True])
    monkeypatch.setattr(choice, "stains_in_torch", lambda: False)
    monkeypatch.setattr(choice, "may_use_bfloat16", lambda: True)
    monkeypatch.setattr(choice, "rounds_alike", lambda *_: next(verdicts))
    monkeypatch.setattr(engine, "MIN_COMPILED_TILES", 0)
    rgb, weights = noise((600, 600)), random_weights(SMALL_RESUNET)
    weights["head.conv.weight"] *= 0.2
    backend = choice.pick_backend(SMALL_RESUNET, weights, rgb[:128, :128])
    _, first, *_, last = schedule.split_into_stages(SMALL_RESUNET)
    is_rounded = [backend.compiled(stage)._precision == "bfloat16" for stage in (first, last)]
    assert is_rounded == [refusals < 1, refusals < 2]
    expected = one_pass(SMALL_RESUNET, weights, rgb)
    found = stitched(engine_over(rgb, SMALL_RESUNET, weights, lambda *_: backend), expected.shape)
    assert np.abs(found - expected).max() < 0.01


@pytest.mark.parametrize(("gain", "is_harmless"), [(0.2, True), (100, False)])
def test_bfloat16_is_used_only_where_it_is_harmless(
    gain, is_harmless, random_weights, one_pass, monkeypatch
):
    monkeypatch.delenv("STAINPLEX_PRECISION", raising=False)
    monkeypatch.setattr(choice, "stains_in_torch", lambda: False)
    rgb, weights = noise((1024, 1024)), random_weights(SMALL_RESUNET)
    weights["head.conv.weight"] *= gain
    backend = choice.pick_backend(SMALL_RESUNET, weights, sample=rgb[:128, :128])
    assert (backend.precision == "bfloat16") == (is_harmless and may_use_bfloat16())
    expected = one_pass(SMALL_RESUNET, weights, rgb)
    found = stitched(engine_over(rgb, SMALL_RESUNET, weights, lambda *_: backend), expected.shape)
    assert np.abs(found - expected).max() < 0.01
    monkeypatch.setenv("STAINPLEX_PRECISION", "float32")
    assert choice.pick_backend(SMALL_RESUNET, weights, rgb[:128, :128]).precision == "float32"


def test_a_gpus_large_tiles_give_the_same_pixels(random_weights, one_pass):
    rgb, weights = noise((2200, 1200)), random_weights(SMALL_RESUNET)
    backend = TorchBackend(fold_kernels(SMALL_RESUNET, weights), torch.device("cpu"), torch.float32)
    backend.tile_px = GPU_TILE_PX
    expected = one_pass(SMALL_RESUNET, weights, rgb)
    found = stitched(engine_over(rgb, SMALL_RESUNET, weights, lambda *_: backend), expected.shape)
    assert np.abs(found - expected).max() < ROUNDING
