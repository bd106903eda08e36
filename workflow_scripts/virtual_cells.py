"""Measure a virtually stained image at its H&E nuclei, type the cells, and export them."""

import numpy as np

from stainplex.cells.export import export_cells
from stainplex.cells.types.assign import assign_types
from stainplex.cells.types.typer import load_typer
from stainplex.cells.types.verdicts import record_type_markers
from stainplex.cells.virtual import virtual_values
from stainplex.formats.cell_h5ad import about, make_cells, set_marker_verdicts, write_cells
from stainplex.formats.multiplex import open_multiplex
from stainplex.formats.outlines import read_centres, read_facts
from stainplex.formats.verdicts import verdicts_of
from stainplex.imaging.affine import apply
from stainplex.jobs.job import Job


def main(job: Job) -> None:
    nuclei, diameter_um = job.input["nuclei"], job.params["diameter_um"]
    centres_um, facts = read_centres(nuclei), read_facts(nuclei)
    with open_multiplex(job.input["stained"], filter_hot_pixels=False) as stained:
        cells = make_cells(
            apply(np.array(facts["to_he_um"]), centres_um),
            virtual_values(stained, centres_um, diameter_um, job.threads),
            stained.markers,
            sample=job.wildcards["sample"],
            generated=True,
            features="pseudo-cells" if stained.metadata.get("scaling") else "unscaled pseudo-cells",
            diameter_um=diameter_um,
            segmenter=facts["segmenter"],
        )
        if facts["field_um"]:
            about(cells)["field_um"] = np.array(facts["field_um"])
        set_marker_verdicts(cells, verdicts_of(stained.markers, stained.metadata.get("verdicts")))
    typer = load_typer(job.input["typer"]) if "typer" in job.input else None
    assign_types(cells, typer, aliases=job.params["aliases"], threads=job.threads)
    if typer and "predicted_type" in cells.obs:
        record_type_markers(cells, typer.card, job.params["aliases"])
    write_cells(job.output["cells"], cells)
    export_cells(job.output["geojson"], nuclei, cells)
