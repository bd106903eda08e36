"""What the writer makes, read back by tifffile, by libtiff (through OpenSlide) and by us."""

import tracemalloc
from itertools import pairwise
from xml.etree.ElementTree import fromstring

import cv2
import numpy as np
import openslide
import pytest
import tifffile

from stainplex.errors import StainplexError
from stainplex.formats import ome_writer as tile_pyramid
from stainplex.formats.images import ome_xml
from stainplex.formats.multiplex import open_multiplex
from stainplex.formats.ome_writer import write_image, write_ome_tiff
from stainplex.formats.slide import open_slide

IMAGE = np.random.default_rng(0).integers(0, 256, (2, 601, 1027), np.uint8)
NAMED = {"mpp": 0.25, "channels": ["DAPI", "CD3"]}
SIZED = {"shape": IMAGE.shape[1:], "dtype": IMAGE.dtype, **NAMED}


def levels(path):
    with tifffile.TiffFile(path) as tiff:
        return [level.asarray() for level in tiff.series[0].levels]


def tiles():
    return [(x, y, IMAGE[:, y : y + 512, x : x + 512]) for y in (0, 512) for x in (0, 512, 1024)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_each_level_is_half_the_one_below_rounded_down(tmp_path, dtype):
    image = np.tile(IMAGE, 2).astype(dtype) * (1 if dtype == "uint8" else 200)
    write_image(tmp_path / "a.ome.tif", image, **NAMED)
    found = levels(tmp_path / "a.ome.tif")
    assert [level.shape for level in found] == [(2, 601 >> n, 2054 >> n) for n in range(4)]
    np.testing.assert_array_equal(found[0], image, strict=True)
    for below, level in pairwise(found):
        _, height, width = level.shape
        blocks = below[:, : 2 * height, : 2 * width].reshape(2, height, 2, width, 2)
        np.testing.assert_allclose(level, blocks.mean(axis=(2, 4)), atol=0.5)


def test_the_layout_is_what_viewers_expect(tmp_path):
    write_image(tmp_path / "a.ome.tif", IMAGE, **NAMED)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        page, pixels = tiff.pages.first, fromstring(tiff.ome_metadata).find(".//{*}Pixels").attrib
        assert (tiff.is_bigtiff, len(tiff.pages), tiff.series[0].axes) == (True, 2, "CYX")
        assert (page.tile, page.compression) == ((512, 512), tifffile.COMPRESSION.ADOBE_DEFLATE)
        assert [level.subfiletype for level in page.pages] == [1, 1]
        assert page.get_resolution("micrometer") == (4, 4)
        assert [pixels[key] for key in ("PhysicalSizeX", "SizeC", "SizeT")] == ["0.25", "2", "1"]


def test_rgb_reads_back_in_openslide(tmp_path):
    rgb = cv2.merge([IMAGE[0], IMAGE[1], ~IMAGE[0]])
    write_image(tmp_path / "a.ome.tif", rgb, mpp=0.4991)
    with openslide.OpenSlide(tmp_path / "a.ome.tif") as slide:
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.4991)
        pixels = np.asarray(slide.read_region((0, 0), 0, (1027, 601)))
    np.testing.assert_array_equal(pixels[..., :3], rgb)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        np.testing.assert_array_equal(slide.read(0, 0, 1027, 601, slide.mpp), rgb)


def test_names_and_metadata_come_back_exactly(tmp_path):
    names = ["αSMA", "IFNγ", "A&B", '<"a"\t\n>', "CD8/CD3", "CD8_CD3", " CD3_Er170", "核"]
    metadata = {"generated": True, "is_counts": True, "scaling": {"<α>": [1.5, None]}}
    image = np.zeros((len(names), 1, 1), np.float32)
    write_image(tmp_path / "a.ome.tif", image, mpp=32, channels=names, metadata=metadata)
    with open_multiplex(tmp_path / "a.ome.tif") as found:
        assert (found.markers, found.metadata) == (names, metadata)
        assert (found.is_counts, found.mpp) == (True, 32)
    with pytest.raises(StainplexError, match="control character"):
        write_image(tmp_path / "b.ome.tif", image[:1], mpp=1, channels=["\0"])


def test_a_file_from_a_later_release_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ome_xml, "FORMAT_VERSION", 2)
        write_image(tmp_path / "a.ome.tif", IMAGE[:, :9, :9], **NAMED)
    with pytest.raises(StainplexError, match="newer stainplex"):
        open_multiplex(tmp_path / "a.ome.tif")


def test_bytes_depend_on_neither_threads_nor_memory(tmp_path, monkeypatch):
    write_image(tmp_path / "a", IMAGE, **NAMED)
    monkeypatch.setattr(tile_pyramid, "KEPT_BYTES", 1)
    write_ome_tiff(tmp_path / "b", tiles(), threads=3, **SIZED)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_tiles_may_come_in_any_order_from_one_buffer(tmp_path):
    def reusing(buffer):
        for x, y, tile in reversed(tiles()):
            view = buffer[:, : tile.shape[1], : tile.shape[2]]
            view[:] = tile
            yield x, y, view

    write_ome_tiff(tmp_path / "a", reusing(IMAGE.copy()), threads=2, **SIZED)
    write_image(tmp_path / "b", IMAGE, **NAMED)
    np.testing.assert_equal(levels(tmp_path / "a"), levels(tmp_path / "b"))


@pytest.mark.parametrize("fill", [0, np.nan])
def test_tiles_never_given_hold_the_fill(tmp_path, fill):
    options = {**SIZED, "dtype": "float32", "fill": fill}
    write_ome_tiff(tmp_path / "a", tiles()[1:2], **options)
    expected = np.full(IMAGE.shape, fill)
    expected[:, :512, 512:1024] = IMAGE[:, :512, 512:1024]
    full, half, _ = levels(tmp_path / "a")
    np.testing.assert_array_equal(full, expected)
    np.testing.assert_array_equal(half[:, :, :256], expected[:, :300, :256])


def test_a_huge_sparse_image_costs_little_memory_or_disk(tmp_path):
    options = {"shape": (25000, 25000), "dtype": "uint16", "mpp": 1, "channels": "ABCDEFGHIJK"}
    tracemalloc.start()
    write_ome_tiff(tmp_path / "a", [(24576, 24576, np.full((11, 424, 424), 9, "u2"))], **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert (tmp_path / "a").stat().st_size < 1e6
    with open_multiplex(tmp_path / "a") as image:
        assert image.read(383, 384, 2, 1, 64)[:, 0].tolist() == [[0, 9]] * 11


@pytest.mark.parametrize(
    "bad",
    [
        [(256, 0, IMAGE[:, :512, :512])],
        [(0, 0, IMAGE[:, :500, :512])],
        [(1024, 0, IMAGE[:, :512, :512])],
        [(0, 0, IMAGE[:1])],
        tiles()[:1] * 2,
    ],
)
def test_misplaced_tiles_leave_no_readable_file(tmp_path, bad):
    with pytest.raises(ValueError, match="Box"):
        write_ome_tiff(tmp_path / "a", bad, **SIZED)
    with pytest.raises(StainplexError, match="truncated or damaged"):
        open_multiplex(tmp_path / "a")
