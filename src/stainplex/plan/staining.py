"""Params of the jobs that stain."""

from typing import Any

from stainplex.plan.paths import stained_file
from stainplex.plan.sources import he_source
from stainplex.plan.study import Study


def stained_slides(study: Study) -> list[str]:
    slides = study.slides if study.slide_model else []
    return [stained_file(study, sample) for sample in slides]


def stain_slide(study: Study, model: str, sample: str) -> dict[str, Any]:
    return {"he": he_source(study, sample), "settings": study.config.stain}


def stain_pair(study: Study, model: str, sample: str) -> dict[str, Any]:
    return {"settings": study.config.stain}
