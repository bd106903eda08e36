"""Clusters as cell types, and whole-cell values, on simulated cells whose types are known."""

import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pydantic import ValidationError
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

from stainplex.cells.settings import WHOLE_CELLS, CellTypeSettings
from stainplex.cells.types import clustering, discriminant
from stainplex.cells.types.assign import assign_types, predict_types
from stainplex.cells.types.classifier import TargetCells, load_classifier, save_classifier
from stainplex.cells.types.cluster_figures import cluster_profiles, marker_levels
from stainplex.cells.types.clusters import (
    HEATMAP,
    clustered_values,
    code_of,
    for_virtual_cells,
    labelled_by_cluster,
    with_earlier_numbers,
    with_names,
)
from stainplex.cells.types.fit import draw_training_cells, fit_classifier, with_values
from stainplex.cells.types.lineage import is_lineage
from stainplex.cells.types.scales import for_cohort
from stainplex.errors import StainplexError
from stainplex.formats.cell_h5ad import Sample, make_cells, read_cells
from stainplex.jobs.step import Job
from stainplex.plan import cell_types, untyped_cells
from stainplex.plan.cells import TableCells
from stainplex.plan.origins import origin_of
from stainplex.plan.study import load_study
from stainplex.simulate.arrangements import MARKERS, TYPES, two_groups
from tests.conftest import SCRIPTS

TABLES = {f"P{n}": table for n, (_, table) in enumerate(two_groups("mixing", 4, 400, seed=0))}
TARGET, EIGHT = TargetCells("table"), CellTypeSettings(clusters=len(TYPES))


def write_study(patients, **settings):
    """The last patient is a test patient. Every table's labels are wrong."""
    Path("config.yaml").write_text(yaml.safe_dump({"cell_types": {"clusters": 8} | settings}))
    sheet = pd.DataFrame({"sample": patients, "patient": patients})
    sheet.assign(cells=sheet["sample"] + ".csv").to_csv("samples.csv", index=False)
    splits = ["test" if name == "P3" else "train" for name in patients]
    sheet[["patient"]].assign(split=splits).to_csv("patients.csv", index=False)
    for name in patients:
        TABLES[name].assign(cell_type="wrong").to_csv(f"{name}.csv", index=False)


def cells_of(name, factor=1, **facts):
    table = TABLES[name]
    facts = {"features": "table"} | facts
    return make_cells(table[["x_um", "y_um"]], table[MARKERS] * factor, MARKERS, **facts)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run_job):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("study"))
        patch.setattr(clustering, "EMBEDDED_CELLS", 60)
        write_study(["P0", "P1", "P3"])
        for name in ("P0", "P1", "P3"):
            run_job(
                TableCells, {"cells": untyped_cells.TABLE_CELLS.format(sample=name)}, sample=name
            )
        run_job(cell_types.FitClusters, {"clusters": cell_types.CLUSTERS})
    return folder


@pytest.fixture
def clusters(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "study"))
    return load_classifier(cell_types.CLUSTERS)


def numbers_of(clusters, *true_types):
    called, _ = predict_types(cells_of("P0"), clusters)
    found = (pd.Series(called[TABLES["P0"]["cell_type"] == name]).mode()[0] for name in true_types)
    return [int(name.split()[1]) for name in found]


def test_clusters_of_training_patients_are_the_types_of_a_test_patient(clusters):
    called, _ = predict_types(cells_of("P3"), clusters)
    assert adjusted_rand_score(TABLES["P3"]["cell_type"], called) > 0.9
    assert (clusters.card.training_patients, clusters.card.training_cells) == (["P0", "P1"], 800)
    sizes = pd.read_csv(f"{cell_types.CLUSTERS}/profiles.csv")["cells"]
    assert sizes.is_monotonic_decreasing
    assert sizes.sum() == 800


def test_names_merge_clusters_in_the_cells_and_the_figures(clusters, run_job):
    tumour, [b_cells] = numbers_of(clusters, *list(TYPES)[:3]), numbers_of(clusters, "B cell")
    write_study(["P0", "P1", "P3"], classes={"Tumour": tumour, "$B$ <cell>": b_cells})
    typer = cell_types.CLASSIFIER.format(classifier="measured")
    run_job(cell_types.FitCellTypes, {"classifier": typer}, classifier="measured")
    run_job(cell_types.TypeCells, {"cells": "cells.h5ad"}, sample="P3")
    run_job(cell_types.DrawClusters, {"table": "t.csv", "heatmap": "h.png", "embedding": "e.png"})
    obs, truth = read_cells("cells.h5ad").obs, TABLES["P3"]["cell_type"].to_numpy()
    assert ((obs["cell_type"] == "Tumour") == np.isin(truth, list(TYPES)[:3])).mean() > 0.98
    assert set(obs["cluster"][obs["cell_type"] == "$B$ <cell>"]) == {str(b_cells)}
    assert (set(obs["label"]), obs["cell_type"].nunique()) == ({"wrong"}, 6)
    table = pd.read_csv("t.csv").set_index("cell_type")
    assert table["mean CD20"].idxmax() == "$B$ <cell>"
    assert f"{b_cells}: $B$ &lt;cell&gt;" in Path("h.svg").read_text()
    assert "Tumour" in Path("e.svg").read_text()


@pytest.mark.usefixtures("clusters")
def test_neither_a_new_sample_nor_a_new_name_has_the_clusters_learnt_again():
    def identity(patients, **settings):
        write_study(patients, **settings)
        study = load_study()
        return origin_of(study, cell_types.FitClusters.plan(study).basis(study)).identity()

    before = identity(["P0", "P1", "P3"])
    assert not identity(list(TABLES), classes={"Tumour": [0, 1]}).changes_since(before)
    assert identity(["P0", "P3"]).changes_since(before) == ["P1 left"]


def test_clusters_that_are_learnt_again_never_pass_a_number_to_other_cells(clusters, run_job):
    [b_cells] = numbers_of(clusters, "B cell")
    write_study(["P1", "P3"], clusters=3, classes={"B": b_cells})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "EMBEDDED_CELLS", 20)
        run_job(cell_types.FitClusters, {"clusters": "again"})
    again, cells = load_classifier("again"), cells_of("P1")
    both = pd.crosstab(*(np.asarray(predict_types(cells, own)[0]) for own in (again, clusters)))
    assert max(again.card.clusters) >= 8
    for name in both.index.intersection(both.columns):
        assert both.loc[name, name] > both.loc[name].sum() / 2
    with pytest.raises(StainplexError, match="learnt after these names"):
        with_names(again, CellTypeSettings(clusters=3, classes={"all": "*"}))
    gone = min(set(range(8)) - set(again.card.clusters))
    with pytest.raises(StainplexError, match=f"there is no cluster {gone}; look at"):
        with_names(again, CellTypeSettings(clusters=3, classes={"T": gone}, checked=code_of(again)))


def test_names_that_are_copied_into_a_fresh_study_type_no_cell_until_checked(clusters, run_job):
    shutil.rmtree(cell_types.CLUSTERS)
    write_study(["P0", "P1", "P3"], classes={"T": 0})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "EMBEDDED_CELLS", 20)
        run_job(cell_types.FitClusters, {"clusters": cell_types.CLUSTERS})
    assert cell_types.FitCellTypes.plan(load_study(), "measured").heatmap == Path(HEATMAP)
    code = code_of(clusters)  # The same cells give the same code, so a checked study can be rerun.
    with pytest.raises(StainplexError, match=f"add `checked: {code}`"):
        run_job(cell_types.FitCellTypes, {"classifier": "typer"}, classifier="measured")
    write_study(["P0", "P1", "P3"], classes={"T": 0}, checked=code)
    run_job(cell_types.FitCellTypes, {"classifier": "typer"}, classifier="measured")
    assert load_classifier("typer").card.clusters[0] == "T"


@pytest.mark.parametrize("shift", [0, 1])
def test_other_clusters_that_return_from_the_archive_must_be_checked(clusters, shift):
    boundaries = clusters.clusters.reordered(np.roll(range(8), shift))
    save_classifier(Path("archived"), replace(clusters, clusters=boundaries))
    write_study(["P0", "P1", "P3"], classes={"T": 0})
    step, job = cell_types.FitClusters.plan(load_study()), Job({"clusters": Path("kept")}, Path())
    reuse = runpy.run_path(str(SCRIPTS / "fit_clusters.py"))["reuse"]
    assert reuse(step, job, {"clusters": Path("archived")})
    assert (load_classifier("kept").card.code_to_check is not None) == bool(shift)


def test_the_heat_map_does_not_stretch_noise_into_a_marker():
    rng, clusters = np.random.default_rng(0), np.arange(900) % 3
    values = rng.normal(5, 1, (900, 2)) + np.outer(clusters == 1, [8, 0])
    cells = pd.DataFrame(values, pd.Index(["P"] * 900, name="patient"), ["Pan CK", "CD20"])
    levels = marker_levels(cluster_profiles(cells, clusters))
    assert levels["Pan CK"].tolist() == pytest.approx([0, 1, 0], abs=0.05)
    assert levels["CD20"].max() < 0.1


def test_a_constant_marker_costs_no_cell_that_lacks_it():
    cells = pd.DataFrame({"CD3": [1, 2, 3], "blank": [0, 0, np.nan]})
    assert clustered_values(cells, EIGHT, TARGET).to_dict("list") == {"CD3": [1, 2, 3]}


def test_the_same_clusters_in_another_order_get_their_numbers_back(clusters):
    order = np.random.default_rng(0).permutation(8)
    shuffled = replace(clusters, clusters=clusters.clusters.reordered(order))
    renumbered = with_earlier_numbers(shuffled, clusters, TABLES["P0"][MARKERS], TARGET)
    assert list(renumbered.card.clusters) == list(order)
    assert renumbered.card.code_to_check is None


def test_a_model_s_cells_get_the_same_types_from_the_markers_that_it_has(clusters):
    named = with_names(
        clusters,
        CellTypeSettings(clusters=8, classes={"B": numbers_of(clusters, "B cell"), "x": "*"}),
    )
    samples = labelled_by_cluster([Sample("P0", "P0", cells_of("P0"))], named)
    target = TargetCells(TARGET.features, markers=["cd20", "CK", "CD68"])
    virtual = for_virtual_cells(named, draw_training_cells(samples, EIGHT, 0)[0], target)
    cells = cells_of("P3", generated=True)[:, ["CD20", "CK", "CD68"]].copy()
    assign_types(cells, virtual)
    is_b_cell = TABLES["P3"]["cell_type"].to_numpy() == "B cell"
    assert ((cells.obs["cell_type"] == "B") == is_b_cell).mean() > 0.99
    assert "without CD3, CD8" in virtual.card.note
    assert "cluster" not in cells.obs


def test_a_cohort_in_other_units_gets_the_same_clusters(clusters):
    Path("scales.csv").write_text("cohort,marker,factor,ratio,is_unlike\nfar,CK,64,1,False\n")
    rescaled = for_cohort(clusters, Path("scales.csv"), "far", {})
    found = predict_types(cells_of("P3", 64), rescaled)[0]
    assert list(found) == list(predict_types(cells_of("P3"), clusters)[0])


def test_a_cell_that_lacks_a_value_has_no_cluster_and_no_cells_are_no_error(clusters):
    cells = cells_of("P3")
    cells.X[0, 0] = np.nan
    assign_types(cells, clusters)
    assert cells.obs["cell_type"].iloc[0] == "unknown"
    assert list(np.flatnonzero(cells.obs["cluster"].isna())) == [0]
    assert not len(predict_types(cells[:0], clusters)[0])


def test_the_boundaries_are_those_of_scikit_learn_s_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(discriminant, "SHRINKAGE", 0)
    values = np.random.default_rng(0).lognormal(size=(3000, 4))
    codes = (values * [1, 1, 2, 0]).argmax(1)
    scaling = discriminant.Discriminant.unfitted(values, np.ones(4))
    profiles = scaling.profiles(values)
    expected = LinearDiscriminantAnalysis().fit(profiles, codes).predict(profiles)
    assert (scaling.fitted(profiles, codes, 3).predict(values) == expected).mean() > 0.999


def test_too_few_different_cells_are_refused():
    with pytest.raises(StainplexError, match="only 3 training cells differ"):
        clustering.find_clusters(np.tile(np.eye(3), (50, 1)), np.ones(3), 5, seed=0)


def test_markers_of_a_lineage_are_known_however_they_are_spelt():
    assert all(map(is_lineage, ["CD8a", "α-SMA", "Pan-Keratin", "HLA-DR", "β-catenin", "panCK"]))
    assert not any(map(is_lineage, ["Ki67", "PD-L1", "CD45RO", "dsDNA", "P", "CD38"]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clusters": 5, "classes": {"T": "1, 2"}}, "'1, 2' is no cluster's number"),
        ({"clusters": 5, "classes": {"T": 1, "B": [1]}}, "'1' is in 'T' and 'B'"),
        ({"clusters": 5, "gates": {"T": "CD3+"}}, "only one of"),
        ({"markers": ["CD3"]}, "they need `clusters`"),
    ],
)
def test_contradictions_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        CellTypeSettings(**settings)


@pytest.mark.parametrize("gate", ["CD20+", "CD20>4"])
def test_whole_cell_values_type_the_cells_and_leave_the_discs_in_x(gate):
    def cells():
        whole = TABLES["P0"][MARKERS]
        return cells_of("P0", 0, layers={"cell": whole}, features="pseudo-cells")

    settings, samples = CellTypeSettings(gates={"B": gate}), [Sample("P0", "P0", cells())]
    drawn = draw_training_cells(with_values(samples, WHOLE_CELLS), settings, 0)
    assign_types(typed := cells(), fit_classifier(*drawn, TargetCells(WHOLE_CELLS), settings, 0))
    is_b_cell = TABLES["P0"]["cell_type"].to_numpy() == "B cell"
    assert ((typed.obs["cell_type"] == "B") == is_b_cell).mean() > 0.98
    assert not typed.X.any()
