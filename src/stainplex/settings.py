"""The base of every section of `config.yaml`."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

# A list of names, where one name may stand without brackets.
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]
Part = TypeVar("Part", bound="Settings")


class Settings(BaseModel):
    """Immutable, with no unknown keys. A `Path` field names a file beside the config."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def part(self, kind: type[Part]) -> Part:
        """The keys that a base class has, so that a job depends only on what it uses."""
        return kind(**{key: getattr(self, key) for key in kind.model_fields})

    @model_validator(mode="before")
    @classmethod
    def _empty_section_takes_defaults(cls, section: object) -> object:
        return {} if section is None else section


def refuse_repeats(names: Names | None) -> Names | None:
    if twice := [name for name, count in Counter(names or ()).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is listed twice; keep one")
    return names


def refuse_shared(groups: Mapping[str, Names], key: Callable[[str], str] = str.casefold) -> None:
    """No name may stand in two groups, in any spellings that have the same `key`."""
    owners: dict[str, str] = {}
    for group, names in groups.items():
        for name in names:
            if (other := owners.setdefault(key(name), group)) != group:
                raise ValueError(f"{name!r} is in {other!r} and {group!r}; keep one")
