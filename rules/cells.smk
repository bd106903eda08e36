from stainplex.plan.cells import (
    GEOJSON,
    STAINED_GEOJSON,
    MeasuredCells,
    QupathCells,
    QupathStainedCells,
    TableCells,
    VirtualCells,
    cell_files,
    measured_inputs,
    qupath_files,
)
from stainplex.plan.resources import threads_by_size
from stainplex.plan.sources import any_of
from stainplex.plan.untyped_cells import IMAGE_CELLS, OUTLINES, TABLE_CELLS

if workflow.is_main_process and site.are_small(measured_inputs(study)):

    localrules:
        measure_image,
        measured_cells,
        table_cells,
        type_cells,


rule cells:
    input:
        cell_files(study),


rule qupath:
    input:
        qupath_files(study),


use rule _step as measured_cells with:
    input:
        **inputs(MeasuredCells),
    output:
        cells=IMAGE_CELLS,
        outlines=OUTLINES,
    log:
        "logs/measured_cells/{sample}.log",
    threads: threads_by_size
    resources:
        **needs(memory_gb=3, minutes_per_gb=20),


use rule _step as table_cells with:
    input:
        **inputs(TableCells),
    output:
        cells=TABLE_CELLS,
    log:
        "logs/table_cells/{sample}.log",
    resources:
        **needs(memory_gb=3, minutes_per_gb=20),


use rule _step as virtual_cells with:
    input:
        **inputs(VirtualCells),
    output:
        cells="results/cells/{model}/{sample}.h5ad",
    log:
        "logs/virtual_cells/{model}/{sample}.log",
    wildcard_constraints:
        model=any_of(study.models),
    # It frees the room of a stained image that is not kept.
    priority: 0 if study.config.stain.keep_images else 1
    threads: lambda wildcards: 1 if study.samples[wildcards.sample].is_pair else 4
    resources:
        **needs(memory_gb=3),


use rule _step as qupath_cells with:
    input:
        **inputs(QupathCells),
    output:
        geojson=GEOJSON,
    log:
        "logs/qupath_cells/{source}/{sample}.log",
    resources:
        **needs(memory_gb_per_gb=2),


use rule _step as qupath_stained_cells with:
    input:
        **inputs(QupathStainedCells),
    output:
        geojson=STAINED_GEOJSON,
    log:
        "logs/qupath_stained_cells/{model}/{sample}.log",
    resources:
        **needs(memory_gb_per_gb=2),
