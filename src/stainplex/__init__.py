"""Virtual multiplex staining and cell analysis of H&E slides, as a Snakemake workflow.

The main functions are here at the top, and each is imported when it is first used:

    with stainplex.open_slide("slide.svs") as slide:
        stainplex.stain_slide(slide, stainplex.load_model("model"), "slide.ome.tif")
"""

from pathlib import Path

import lazy_loader

__version__ = "0.4.1"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def snakefile() -> Path:
    """The workflow's Snakefile: in the checkout, or else the copy that the wheel carries."""
    package = Path(__file__).resolve().parent
    packaged = package / "workflow" / "Snakefile"
    return packaged if packaged.exists() else package.parents[1] / "Snakefile"
