"""The jobs of types and densities on a study of measured samples, each run from its plan."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

from stainplex.cells.immune import density_table
from stainplex.cells.sample_regions import included_samples
from stainplex.errors import StainplexError
from stainplex.formats.cell_h5ad import cell_metadata, make_cells, read_cells, write_cells
from stainplex.formats.ome_writer import write_image
from stainplex.formats.stores.transform import Transform, write_transform
from stainplex.plan import cell_types, cells, immune, untyped_cells
from stainplex.plan.outcomes import MarkerStatistics
from stainplex.plan.sources import pair_file
from stainplex.plan.study import load_study
from stainplex.plan.tokens import LearnVocabulary
from stainplex.simulate import render
from stainplex.simulate.tissue import make_tissue

CLASSIFIER = Path("results/cell_types/measured/typer")
SAMPLES = {"007": "inflamed", "7": "desert", "1e3": "excluded", "NA": "desert"}
CONFIG = "cell_types: {trees: 5}\nimmune: {margin_um: 20}\n"


def fit(run_job, folder=CLASSIFIER):
    run_job(cell_types.FitCellTypes, {"classifier": folder}, classifier="measured")
    samples = cell_types.FitCellTypes.plan(load_study(), "measured").samples
    return samples, json.loads((folder / "card.json").read_text())


def untyped(name):
    outlines = untyped_cells.OUTLINES.format(sample=name)
    return {"cells": untyped_cells.untyped_file(load_study(), name), "outlines": outlines}


@cache
def simulated_table(seed, phenotype):
    rows = make_tissue((900, 900), seed, phenotype, margin=False).cells[
        ["x_um", "y_um", "cell_type"]
    ]
    return rows.join(pd.get_dummies(rows["cell_type"], "marker", dtype=float))


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Two training patients and two test patients, of whom the last has no labels."""
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(CONFIG)
    sheet = pd.DataFrame({"sample": list(SAMPLES), "patient": list(SAMPLES)})
    sheet.assign(cells=sheet["sample"] + ".csv").to_csv("samples.csv", index=False)
    patients = sheet[["patient"]].assign(split=["train", "train", "test", "test"])
    patients.assign(immune_phenotype=SAMPLES.values()).to_csv("patients.csv", index=False)
    for seed, (name, phenotype) in enumerate(SAMPLES.items()):
        simulated_table(seed, phenotype).drop(columns=["cell_type"] * (name == "NA")).to_csv(
            f"{name}.csv", index=False
        )


def run_all(run_job):
    """Every job of a study of measured samples, in order. Returns the densities, as text."""
    study = load_study()
    for name in study.measured:
        step = cells.MeasuredCells if study.samples[name].multiplex else cells.TableCells
        run_job(step, untyped(name), sample=name)
    if cell_types.has_classifier(study):
        fit(run_job)
        run_job(cell_types.ScoreCellTypes, {"scores": "scores.csv"}, classifier="measured")
    for name in study.measured:
        outputs = {"cells": f"results/cells/measured/{name}.h5ad"}
        run_job(cell_types.TypeCells, outputs, sample=name)
    densities, *figures = immune.immune_files(study)
    run_job(immune.ImmuneDensities, {"densities": densities})
    for figure in figures:
        run_job(
            immune.ImmuneFigure,
            {
                "figure": figure,
                "called": "called.png",
                "figure_svg": Path(figure).with_suffix(".svg"),
                "called_svg": "called.svg",
            },
            source="measured",
        )
        assert Path(figure).read_bytes().startswith(b"\x89PNG")
    return pd.read_csv(densities, dtype=str, keep_default_na=False).set_index("sample")


@pytest.mark.usefixtures("study")
def test_from_tables_to_the_figure(run_job):
    assert run_all(run_job)["phenotype"].to_dict() == SAMPLES
    assert json.loads((CLASSIFIER / "card.json").read_text())["training_patients"] == ["007", "7"]
    mean = pd.read_csv("scores.csv").set_index("metric").loc["macro_f1"]
    assert (mean["value"], mean["patients"]) == (1, 1)
    assert read_cells("results/cells/measured/NA.h5ad").obs["confidence"].min() > 0.5


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ("x_um|y_um|cell_type", "the tumour is small"),
        ("x_um|y_um|marker", "the cells have no types"),
        ("x_um|y_um", "the cells have no types"),
        (".", "the tumour is small"),
    ],
    ids=["labels", "markers", "positions", "both"],
)
@pytest.mark.usefixtures("study")
def test_any_table_runs_under_the_defaults_beside_one_with_no_cells(run_job, columns, reason):
    Path("config.yaml").write_text("cell_types: {trees: 2}\n")
    for name in SAMPLES:
        rows = pd.read_csv("007.csv").filter(regex=columns)
        rows[: 0 if name in ("7", "NA") else None].to_csv(f"{name}.csv", index=False)
    table = run_all(run_job)
    assert table["phenotype"]["1e3"] == ("inflamed" if "small" in reason else "")
    assert table["reason"]["1e3"].startswith(reason)
    assert table["reason"]["7"] == table["reason"]["NA"] == "the sample has no cells"


@pytest.mark.usefixtures("study")
def test_images_alone_run_under_the_defaults_and_say_why_they_have_no_types(run_job):
    tissue, about = make_tissue((100, 100), 0), {"is_counts": True}
    counts = render.render_multiplex(tissue, render.Window.whole(tissue, 1))
    for name, pixels in {"a.ome.tif": counts, "blank.ome.tif": 0 * counts}.items():
        write_image(Path(name), pixels, mpp=1, channels=render.MARKERS, metadata=about)
    Path("config.yaml").write_text("samples: samples.csv\n")
    Path("samples.csv").write_text("sample,patient,multiplex\na,7,a.ome.tif\nb,7,blank.ome.tif\n")
    reasons = run_all(run_job)["reason"]
    assert "`cell_types.gates`" in reasons["a"]
    assert reasons["b"].endswith("looked for, as the nuclear stain failed quality control")
    blank = read_cells("results/cells/measured/b.h5ad")
    assert (blank.n_obs, list(blank.var_names)) == (0, list(render.MARKERS))


@pytest.mark.usefixtures("study")
def test_annotations_on_an_he_reach_a_table_only_if_it_is_aligned(run_job):
    write_image(Path("he.ome.tif"), np.zeros((8, 8, 3), np.uint8), mpp=1)
    geometry = shapely.to_geojson(shapely.box(0, 0, 600, 300))
    Path("a.json").write_text(f'{{"geometry": {geometry}, "properties": {{"name": "Tumor"}}}}')
    Path("samples.csv").write_text(
        "sample,patient,cells,he,regions,aligned\n"
        "a,7,7.csv,he.ome.tif,a.json,true\nb,7,7.csv,he.ome.tif,a.json,\n"
    )
    table = run_all(run_job)
    assert list(table["compartments"]) == ["partly derived", "derived"]
    assert table["annotation_frame"]["b"].startswith("not used")


@pytest.mark.usefixtures("study")
def test_a_fit_depends_on_the_excluded_classes_alone():
    Path("samples.csv").write_text("sample,patient,cells,regions\na,7,7.csv,a.json\n")
    plans = []
    for regions in ("{}", "{tumour: [Carcinoma]}", "{exclude: [Fold]}"):
        Path("config.yaml").write_text(f"regions: {regions}\n")
        plans.append(cell_types.FitCellTypes.plan(load_study(), "measured"))
    assert plans[0] == plans[1] != plans[2]


@pytest.mark.usefixtures("study")
def test_a_given_classifier_is_not_fitted_again(run_job):
    for name in ("007", "7"):
        run_job(cells.TableCells, untyped(name), sample=name)
    _, card = fit(run_job, Path("earlier"))
    Path("config.yaml").write_text("cell_types: {from: earlier}\n")
    assert fit(run_job) == ([], card)
    Path("config.yaml").write_text("cell_types: {from: nowhere}\n")
    with pytest.raises(StainplexError, match="nowhere"):
        fit(run_job)


@pytest.mark.usefixtures("study")
def test_tables_and_images_teach_different_classifiers():
    sheet = Path("samples.csv").read_text().replace("\n", ",\n").replace(",\n", ",multiplex\n", 1)
    Path("samples.csv").write_text(sheet + "field,7,7.csv,field.ome.tif\n")
    study = load_study()
    for classifier, names in {
        "measured": ["field"],
        cell_types.table_classifier(study): ["007", "7"],
    }.items():
        assert [
            row.sample for row in cell_types.FitCellTypes.plan(study, classifier).samples
        ] == names


@pytest.mark.usefixtures("study")
def test_a_gate_that_cannot_be_learnt_leaves_its_picture(run_job):
    Path("config.yaml").write_text("cell_types: {gates: {T cell: [CD3+]}}\n")
    for name in ("007", "7"):
        rows = pd.read_csv(f"{name}.csv", usecols=["x_um", "y_um"])
        rows.assign(CD3=np.random.default_rng(0).normal(20, 2, len(rows))).to_csv(
            f"{name}.csv", index=False
        )
        run_job(cells.TableCells, untyped(name), sample=name)
    with pytest.raises(StainplexError, match="no separate CD3-positive group") as error:
        fit(run_job)
    assert Path(str(error.value).split()[-1]).read_bytes().startswith(b"\x89PNG")


def write_marker_table(name, t_cells, change=lambda values: values):
    """500 cells, of which the first are T cells and the last 200 are tumour."""
    rng, numbers = np.random.default_rng(t_cells), np.arange(500)
    levels = pd.DataFrame({"CD3": numbers < t_cells, "SOX10": numbers >= 300, "DNA": True})
    values = change((1 + 9 * levels) * rng.lognormal(0, 0.2, levels.shape))
    values.assign(x_um=numbers, y_um=numbers % 20).to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("gate", ["CD3+", "CD3>5"])
@pytest.mark.parametrize(
    ("change", "t_cells"),
    [
        (lambda values: values, 2),
        (lambda values: values * 100, 2),
        (lambda values: values.assign(CD3=values["CD3"] * 100), None),
        (lambda values: (values - values.mean()) / values.std(), None),
    ],
    ids=["same", "one factor", "one marker", "z-scores"],
)
def test_an_external_cohort_is_brought_onto_the_scale_or_left_untyped(
    tmp_path, monkeypatch, run_job, gate, change, t_cells
):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(
        f"split: {{test: 0, validation: 0}}\ncell_types: {{gates: {{T: [{gate}]}}}}"
    )
    Path("samples.csv").write_text("sample,patient,cells,cohort\na,a,a.csv,main\nb,b,b.csv,far")
    write_marker_table("a", 100)
    write_marker_table("b", 2, change)
    for name in "ab":
        run_job(cells.TableCells, untyped(name), sample=name)
    fit(run_job)
    scales = cell_types.SCALES.format(classifier="measured")
    run_job(cell_types.CompareScales, {"scales": scales}, classifier="measured")
    run_job(cell_types.TypeCells, {"cells": "b.h5ad"}, sample="b")
    typed = read_cells("b.h5ad")
    if t_cells:
        assert typed.obs["cell_type"].eq("T").sum() == t_cells
    else:
        assert "cell_type" not in typed.obs
        assert "on different scales" in cell_metadata(typed)["typing"]


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_a_rejected_pairs_cells_stay_out_until_its_row_is_confirmed(
    tmp_path, monkeypatch, is_confirmed
):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(
        "split: {test: 0, validation: 0}\ncell_types: {gates: {T: [CD3+]}}"
    )
    Path("samples.csv").write_text(
        f"sample,patient,he,multiplex,pair_confirmed\na,a,he.tif,imc.tif,{is_confirmed}"
    )
    for name in ("he.tif", "imc.tif"):
        Path(name).touch()
    study = load_study()
    (transform := pair_file("transform", "a")).parent.mkdir(parents=True)
    write_transform(transform, Transform(np.eye(3), "search", 1, False))
    [source] = MarkerStatistics.plan(study, "measured").samples
    source.path.parent.mkdir(parents=True)
    write_cells(source.path, make_cells([(1, 1)], obs={"cell_type": ["CD8 T cell"]}))
    assert [sample.cells.n_obs for sample in included_samples([source])] == [is_confirmed]
    for fitted in cell_types.FitCellTypes, LearnVocabulary:
        assert fitted.plan(study, "measured").samples[0].transform == source.transform
    counted = immune.ImmuneDensities.plan(study)
    reason = density_table(counted.samples[:1], counted.settings)["reason"][0]
    assert reason.startswith("no tumour" if is_confirmed else "the pair was rejected")
