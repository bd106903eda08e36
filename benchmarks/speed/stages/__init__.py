"""A module for each stage, whose `CASES` are its rows of the table."""

STAGES = [
    *("formats", "pairs", "workflow", "train", "stain", "nuclei", "cells", "immune", "evaluate"),
    *("tokens", "outcomes", "mil", "raman", "report"),
]
"""A stage comes after those whose results it reads."""
