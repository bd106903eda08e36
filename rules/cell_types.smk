from stainplex.plan.calibration import CALIBRATION, CalibrateCells
from stainplex.plan.cell_types import (
    CLASSIFIER,
    CLUSTER_FIGURES,
    CLUSTER_TABLE,
    CLUSTERS,
    SCALES,
    CompareScales,
    DrawClusters,
    FitCellTypes,
    FitClusters,
    ScoreCellTypes,
    TypeCells,
)
from stainplex.plan.untyped_cells import BATCH_CORRECTIONS, FitBatches


use rule _step as fit_batches with:
    input:
        **inputs(FitBatches),
    output:
        corrections=BATCH_CORRECTIONS,
    log:
        "logs/fit_batches/{values}.log",
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0, minutes_per_gb=1),


use rule _step as fit_clusters with:
    input:
        **inputs(FitClusters),
    output:
        clusters=directory(CLUSTERS),
    log:
        "logs/fit_clusters.log",
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0, minutes_per_gb=1),


use rule _step as draw_clusters with:
    input:
        **inputs(DrawClusters),
    output:
        **figures(**CLUSTER_FIGURES),
        table=CLUSTER_TABLE,
    log:
        "logs/draw_clusters.log",
    resources:
        **needs(memory_gb_per_gb=0),


use rule _step as fit_cell_types with:
    input:
        **inputs(FitCellTypes),
    output:
        classifier=directory(CLASSIFIER),
    log:
        "logs/fit_cell_types/{classifier}.log",
    threads: 4
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0, minutes_per_gb=1),


use rule _step as calibrate_cells with:
    input:
        **inputs(CalibrateCells),
    output:
        calibration=directory(CALIBRATION),
    log:
        "logs/calibrate_cells/{model}.log",
    threads: 4
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0, minutes_per_gb=5),


use rule _step as compare_scales with:
    input:
        **inputs(CompareScales),
    output:
        scales=SCALES,
    log:
        "logs/compare_scales/{classifier}.log",
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0),


use rule _step as score_cell_types with:
    input:
        **inputs(ScoreCellTypes),
    output:
        scores="results/cell_types/{classifier}/scores.csv",
    log:
        "logs/score_cell_types/{classifier}.log",
    resources:
        **needs(memory_gb=4, memory_gb_per_gb=0),


use rule _step as type_cells with:
    input:
        **inputs(TypeCells),
    output:
        cells="results/cells/measured/{sample}.h5ad",
    log:
        "logs/type_cells/{sample}.log",
    resources:
        **needs(memory_gb_per_gb=2),
