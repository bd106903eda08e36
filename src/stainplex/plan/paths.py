"""The results that several stages' plans name."""

import re
from collections.abc import Iterable
from pathlib import Path

from stainplex.errors import StainplexError
from stainplex.plan.study import Study

STAINING_MODEL = "results/models/{model}"
CELLS = "results/cells/{source}/{sample}.h5ad"


def stained_file(study: Study, sample: str, model: str | None = None) -> str:
    """By default, by the model that stains the slides. A pair's image is an intermediate."""
    folder = "work" if study.samples[sample].is_pair else "results"
    return f"{folder}/stained/{model or study.slide_model}/{sample}.ome.tif"


def any_of(names: Iterable[str]) -> str:
    """A wildcard's constraint."""
    return "|".join(map(re.escape, names)) or "(?!)"


def refuse_own_result(source: Path | None, result: str) -> None:
    """Snakemake deletes a result before it makes it again."""
    if source and source.resolve().is_relative_to(Path(result).resolve()):
        raise StainplexError(
            f"{source} may be deleted as it is made again; copy it out of results/, "
            "and name the copy"
        )
