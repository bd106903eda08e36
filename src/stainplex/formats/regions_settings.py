"""The `regions` section of the config."""

from typing import Self

from pydantic import model_validator

from stainplex.settings import Names, Settings, refuse_shared


class RegionSettings(Settings):
    """Which annotation classes mean what. Names match whatever their case."""

    tumour: Names = ("Tumour", "Tumor")
    stroma: Names = ("Stroma",)
    centre: Names = ("Tumour centre", "Tumor center", "Centre", "Center")
    exclude: Names = ("Necrosis", "Exclude", "Ignore*")

    @model_validator(mode="after")
    def _each_class_has_one_meaning(self) -> Self:
        refuse_shared(dict(self))
        return self
