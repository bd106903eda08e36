"""What the later jobs make of a failed channel and of a batch."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from stainplex.core.pair import Pair
from stainplex.formats.cell_h5ad import (
    Sample,
    cell_metadata,
    failed_markers,
    make_cells,
    read_cells,
    set_failed_markers,
)
from stainplex.formats.ome_writer import write_image
from stainplex.formats.prepared import multiplex_tiles
from stainplex.formats.stores.quality import ALL_BATCHES, Reference
from stainplex.formats.stores.transform import Transform, write_transform
from stainplex.jobs.step import encode
from stainplex.plan import cell_types, cells, immune, qc, training, untyped_cells
from stainplex.plan.sources import pair_file
from stainplex.plan.study import load_study
from stainplex.plan.wiring import Wiring
from stainplex.qc.batches import fit_corrections
from stainplex.simulate.render import MARKERS, Window, render_multiplex
from stainplex.simulate.tissue import make_tissue
from stainplex.staining.settings import ModelSettings
from stainplex.staining.training.data import model_markers
from stainplex.tokens.assign import own_tokeniser, unless_failed
from stainplex.tokens.settings import VocabularySettings
from stainplex.tokens.vocabulary import learn_vocabulary

GATES = "cell_types: {gates: {CD8 T cell: [CD3+, CD8a+], CD4 T cell: [CD3+], Tumour: [SOX10+]}}\n"
CLASSIFIER = Path("results/cell_types/measured/typer")
CD8A = MARKERS.index("CD8a")


@pytest.fixture(scope="module")
def field():
    tissue = make_tissue((260, 260), 0, "inflamed", margin=False)
    return render_multiplex(tissue, Window.whole(tissue, 1))


@pytest.fixture
def write_study(field, tmp_path, monkeypatch):
    """The same field for each sample, with its own gain on CD8a. `test` is a test patient."""
    monkeypatch.chdir(tmp_path)

    def write(gains, config=GATES, **columns):
        for name, gain in gains.items():
            planes = field * np.where(np.arange(len(field)) == CD8A, gain, 1)[:, None, None]
            write_image(Path(f"{name}.ome.tif"), planes.astype("f4"), mpp=1, channels=MARKERS)
        sheet = pd.DataFrame({"sample": list(gains), "patient": list(gains)})
        sheet.assign(multiplex=sheet["sample"] + ".ome.tif", **columns).to_csv(
            "samples.csv", index=False
        )
        splits = np.where(sheet["patient"] == "test", "test", "train")
        sheet[["patient"]].assign(split=splits).to_csv("patients.csv", index=False)
        Path("config.yaml").write_text(config)

    return write


def typed_cells(run_job):
    study = load_study()
    for name in study.images:
        outputs = {"cells": untyped_cells.IMAGE_CELLS, "outlines": untyped_cells.OUTLINES}
        paths = {key: path.format(sample=name) for key, path in outputs.items()}
        run_job(cells.MeasuredCells, paths, sample=name)
    if study.config.qc.correct_batches:
        run_job(
            untyped_cells.FitBatches,
            {"corrections": "results/qc/batches/images.json"},
            values="images",
        )
    run_job(cell_types.FitCellTypes, {"classifier": CLASSIFIER}, classifier="measured")
    for name in study.images:
        outputs = {"cells": f"results/cells/measured/{name}.h5ad"}
        run_job(cell_types.TypeCells, outputs, sample=name)
    return {name: read_cells(f"results/cells/measured/{name}.h5ad") for name in study.images}


def counts(typed):
    return typed.obs["cell_type"].value_counts().to_dict()


def test_what_rests_on_a_dead_channel_is_unknown(write_study, run_job):
    write_study({"sound": 1, "dead": 0, "test": 0}, sound_channels=["", "", "CD8a"])
    typed = typed_cells(run_job)
    sound, dead, overruled = (counts(typed[name]) for name in ("sound", "dead", "test"))
    t_cells = sound["CD8 T cell"] + sound["CD4 T cell"]
    assert sound["CD8 T cell"] > 20
    assert dead == sound | {"CD8 T cell": 0, "CD4 T cell": 0, "unknown": t_cells}
    assert overruled["CD4 T cell"] == t_cells
    assert failed_markers(typed["dead"]) == {"CD8a": "dead"}
    assert np.isnan(typed["dead"].X[:, CD8A]).all()
    run_job(cells.QupathCells, {"geojson": "dead.geojson"}, source="measured", sample="dead")
    assert json.loads(Path("dead.geojson").read_text(), parse_constant=pytest.fail)

    run_job(immune.ImmuneDensities, {"densities": "densities.csv"})
    row = pd.read_csv("densities.csv", index_col="sample").loc["dead"]
    assert row["reason"] == "CD8 T cell rests on a failed channel: CD8a (dead)"
    assert row[["icd8_per_mm2", "phenotype"]].isna().all()

    run_job(qc.DrawOutlines, {"picture": "outlines.png"}, sample="dead")
    with Image.open("outlines.png") as picture:
        red, _, blue = np.moveaxis(np.asarray(picture, int)[:, picture.width // 2 :], -1, 0)
    assert np.mean(red > blue + 50) > 0.02  # the outlines, on a grey picture

    run_job(qc.QcTables, {"samples": "images.csv", "channels": "channels.csv"})
    images = pd.read_csv("images.csv", index_col="sample")["status"].to_dict()
    assert images == {"sound": "ok", "dead": "partly failed", "test": "ok"}
    channels = pd.read_csv("channels.csv", index_col=["sample", "marker"])
    assert channels.loc[("test", "CD8a"), ["status", "used"]].tolist() == ["dead", True]


def test_a_corrected_batch_is_typed_like_the_others(write_study, run_job):
    gains = {"a": 1, "b": 1, "c": 1, "d": 0.33, "e": 0.33, "test": 0.33}
    config = GATES.replace("CD8a+", "CD8a>5") + "qc: {correct_batches: true}"
    write_study(gains, config, batch=["first"] * 3 + ["second"] * 3)
    typed = typed_cells(run_job)
    assert counts(typed["test"]) == counts(typed["a"])
    np.testing.assert_allclose(typed["test"].X, typed["a"].X, atol=1e-3)
    assert (typed["test"].layers["uncorrected"][:, CD8A] > 5).sum() < counts(typed["a"])[
        "CD8 T cell"
    ]


def test_a_cold_batch_is_not_stretched_into_positive_cells():
    rng = np.random.default_rng(0)

    def sample(positive_share):
        values = rng.gamma(4, 0.1, 2000) + 10 * (rng.random(2000) < positive_share)
        return make_cells(np.zeros((2000, 2)), values, ["CD8"])

    shares = {"hot": [0.1] * 4, "cold": [0] * 3, "alone": [0.1]}
    samples = (
        (batch, f"{batch}{n}", sample(s)) for batch in shares for n, s in enumerate(shares[batch])
    )
    corrections = fit_corrections(samples).batches
    assert list(corrections) == ["hot"]
    assert corrections["hot"]["CD8"].gain == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("sizes", [[], [50], [200]])
def test_batches_with_too_few_cells_or_no_signal_get_no_correction(sizes):
    samples = (
        ("first", "P", make_cells(np.zeros((n, 2)), np.ones((n, 1)), ["CD8"])) for n in sizes
    )
    assert fit_corrections(samples).batches == {}


def test_an_unreadable_image_holds_up_no_other(write_study, run_job):
    write_study({"sound": 1, "cut": 1})
    Path("cut.ome.tif").write_bytes(b"II*")
    run_job(qc.QcTables, {"samples": "images.csv", "channels": "channels.csv"})
    assert pd.read_csv("images.csv")["status"].tolist() == ["unreadable", "ok"]


def test_a_failed_channel_gives_a_staining_model_nothing(write_study):
    write_study({"a": 1})
    sound, failed = (
        Pair("a", "a", "main", "train", Path(), Path("a.ome.tif"), own) for own in ((), ("CD8a",))
    )
    (tile,) = multiplex_tiles([failed], ["CD3", "CD8a"], mpp=1)
    assert np.isnan(tile).mean(axis=(1, 2)).tolist() == [0, 1]
    assert "CD8a" in model_markers([sound, failed], ModelSettings())
    assert "CD8a" not in model_markers([failed], ModelSettings())


def test_only_training_pairs_decide_what_a_staining_model_reads(write_study):
    write_study({"pair": 1, "alone": 1, "test": 1}, he=["he.tif", "", "he.tif"])
    study = load_study()
    assert (
        "results/qc/reference/pairs.json" in encode(training.FitModel.plan(study, "default")).made
    )
    assert encode(qc.TrainingReference.plan(study, "pairs")).made == [
        "results/qc/images/pair.json",
        "results/pairs/pair/transform.json",
    ]


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_no_image_is_compared_with_a_rejected_pair(write_study, run_job, is_confirmed):
    write_study({"a": 1, "b": 1, "wrong": 1}, he="he.tif", pair_confirmed=["", "", is_confirmed])
    for name in ("a", "b", "wrong"):
        (path := pair_file("transform", name)).parent.mkdir(parents=True)
        write_transform(path, Transform(np.eye(3), "search", 1, accepted=name != "wrong"))
    run_job(qc.TrainingReference, {"reference": "usual.json"}, peers="pairs")
    usual = Reference.read(Path("usual.json")).cohorts["main"][ALL_BATCHES]["CD8a"]
    assert (usual.least_coverage is not None) == is_confirmed  # That takes three images.


def test_overruling_a_channel_changes_what_a_model_rests_on(write_study):
    def identity(**columns):
        write_study({"pair": 1}, he="he.tif", **columns)
        job = Wiring(load_study()).plan(training.FitModel, {"model": "default"})
        return job.origin.identity(hash_of=str)

    assert identity(failed_channels="CD3").changes_since(identity()) == ["pair changed"]


def test_a_sample_with_a_failed_marker_teaches_no_token_and_gets_none():
    rng, markers = np.random.default_rng(0), ["CD3", "CD8", "Unused"]

    def sample(name, brightness, *failed):
        values = brightness * rng.gamma(1, size=(300, 3))
        values[:, np.isin(markers, failed)] = np.nan
        own = make_cells(rng.uniform(0, 300, (300, 2)), values, markers, features="table")
        set_failed_markers(own, dict.fromkeys(failed, "dead"))
        return Sample(name, name, own)

    sound, dead = [sample(name, 1, "Unused") for name in "ab"], sample("c", 50, "CD8", "Unused")
    settings = VocabularySettings(clusters=3)
    model, without = (learn_vocabulary(own, settings, 0) for own in ([dead, *sound], sound))
    assert model.card.features == ["CD3", "CD8"]
    np.testing.assert_allclose(model.vocabulary["centroids"], without.vocabulary["centroids"])
    tokeniser = own_tokeniser(model)
    assert unless_failed(sound[0], tokeniser).cells.n_obs == 300
    left_out = unless_failed(dead, tokeniser).cells
    assert (left_out.n_obs, len(tokeniser(Sample("c", "c", left_out)).codes)) == (0, 0)
    assert cell_metadata(left_out)["left_out"].endswith("a failed channel: CD8 (dead)")
