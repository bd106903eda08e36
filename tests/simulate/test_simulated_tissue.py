import numpy as np
import pytest
import shapely
from skimage.measure import regionprops_table

from stainplex.simulate.render import MARKERS, Window, render_he, render_multiplex, render_nuclei
from stainplex.simulate.tissue import MAP_MPP, Compartment, make_tissue, serial_section


@pytest.fixture(scope="module")
def tissue():
    return make_tissue((1000, 800), seed=1)


def test_a_seed_fixes_the_tissue(tissue):
    assert make_tissue((1000, 800), seed=1).cells.equals(tissue.cells)
    assert not np.array_equal(make_tissue((1000, 800), seed=2).compartments, tissue.compartments)


@pytest.mark.parametrize(
    ("phenotype", "rich"), [("desert", []), ("excluded", ["S"]), ("inflamed", ["S", "T"])]
)
def test_the_phenotype_sets_where_cd8_cells_are(phenotype, rich):
    tissue = make_tissue((1200, 1200), 3, phenotype)
    cd8 = tissue.cells.query("cell_type == 'CD8 T cell'")
    for name, compartment in {"S": Compartment.STROMA, "T": Compartment.TUMOUR}.items():
        region = tissue.region(compartment)
        inside = shapely.contains_xy(region, cd8.x_um, cd8.y_um)
        assert np.array_equal(
            inside,
            tissue.compartments[*(cd8[["y_um", "x_um"]].to_numpy().T / MAP_MPP).astype(int)]
            == compartment,
        )
        per_mm2 = inside.sum() / region.area * 1e6
        assert per_mm2 > 500 if name in rich else per_mm2 < 60


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_a_serial_section_shares_a_fraction_of_the_cells(tissue, shared):
    cells = serial_section(tissue, shared, seed=0).cells
    assert cells.x_um.isin(tissue.cells.x_um).mean() == pytest.approx(shared, abs=0.05)
    assert len(cells) == pytest.approx(len(tissue.cells), rel=0.08)


def test_nuclei_lie_where_the_table_says_through_any_affine(tissue):
    window = Window.around((500, 400), (200, 160), 0.5, degrees=37, mirrored=True, stretch=(1.1, 1))
    found = regionprops_table(render_nuclei(tissue, window), properties=("label", "centroid"))
    xy = np.c_[found["centroid-1"], found["centroid-0"], np.ones(len(found["label"]))]
    true = tissue.cells.iloc[found["label"] - 1][["x_um", "y_um"]].to_numpy()
    assert np.median(np.hypot(*((xy @ window.pixel_to_tissue.T)[:, :2] - true).T)) < 0.1


def test_a_tile_equals_its_part_of_the_whole_but_for_noise(tissue):
    window = Window.around((500, 400), (200, 200), 1, degrees=20)
    whole, tile = render_he(tissue, window), render_he(tissue, window.tile(64, 32, 100, 90))
    assert np.abs(whole[32:122, 64:164].astype(int) - tile).max() < 14


def test_markers_follow_cell_types(tissue):
    window = Window.whole(tissue, 2)
    counts, labels = render_multiplex(tissue, window), render_nuclei(tissue, window)
    types = tissue.cells.cell_type.to_numpy()[labels[labels > 0] - 1]
    for marker, cell_type in {"SOX10": "Tumour", "CD8a": "CD8 T cell", "CD20": "B cell"}.items():
        values = counts[MARKERS.index(marker)][labels > 0]
        assert np.median(values[types == cell_type]) > 10 > np.median(values[types != cell_type])
