"""The look that all Matplotlib figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DPI = 110


@contextmanager
def figure_at(path: Path, width_inches: float, height_inches: float) -> Iterator[Figure]:
    """A figure that is saved once it is drawn. A user's `$` stays text in it."""
    with rc_context(
        {
            "text.parse_math": False,
            "axes.titlesize": "medium",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    ):
        yield (figure := Figure((width_inches, height_inches), DPI, layout="constrained"))
        figure.savefig(path)
