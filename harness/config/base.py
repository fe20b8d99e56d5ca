"""The building blocks of every typed setting."""

from pathlib import Path
from types import UnionType
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from harness.config import resources
from harness.errors import did_you_mean


class Strict(BaseModel):
    """Settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                blocks = "".join(f"`{block}` has such a key. " for block in cls._blocks_with(key))
                raise problem(f"unknown key '{key}'. {blocks}{did_you_mean(key, cls.model_fields)}", key)
            # pydantic would read `layer: yes` as layer 1.
            if isinstance(value, bool) and not any(
                word in str(cls.model_fields[key].annotation) for word in ("bool", "Any")
            ):
                raise problem(f"{str(value).lower()} is not a value for this option", key)
        return data

    @classmethod
    def _blocks_with(cls, key: str) -> list[str]:
        """The fields whose own settings have this key, which was perhaps written a level too high."""
        blocks = []
        for name, field in cls.model_fields.items():
            is_union = isinstance(field.annotation, UnionType)
            kinds = get_args(field.annotation) if is_union else [field.annotation]
            if any(key in getattr(kind, "model_fields", ()) for kind in kinds):
                blocks.append(name)
        return blocks


def problem(message: str, *keys: str | int) -> PydanticCustomError:
    """An error for a validator to raise, which points at `keys` below the value being checked."""
    return PydanticCustomError("problem", "{message}", {"keys": keys, "message": message})


def folder_of(info: ValidationInfo) -> Path:
    """The folder of the YAML file being read, which relative paths start from."""
    return (info.context or {}).get("folder", Path.cwd())


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = folder_of(info) / path.expanduser()
    if not found.is_file():
        raise problem(resources.missing(found))
    return found


# Stored results depend on such a file's content, not on its path.
File = Annotated[Path, AfterValidator(_existing_file)]
