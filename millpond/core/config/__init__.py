"""`millpond.toml`: read, checked, and with `${NAME}` filled in from the environment."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from millpond.core.config.collection import CollectionSections
from millpond.core.config.cycles import CycleSections
from millpond.core.config.files import FileSections
from millpond.core.config.lake import LakeConfig
from millpond.core.config.parts import PartSections
from millpond.core.config.serving import ServingSections
from millpond.core.errors import ConfigError, suggest

type Key = Sequence[str | int]


class Config(CollectionSections, FileSections, PartSections, CycleSections, ServingSections):
    """The whole config file. Each area declares its own sections."""

    # Validated like a given table, so that the default folder is beside the file.
    lake: LakeConfig = Field(default_factory=dict)  # type: ignore[assignment]


def load(path: str | Path = "millpond.toml") -> Config:
    """Read a config file. A mistake raises a ConfigError with the file, the key and the fix."""
    path = Path(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. `millpond init` writes one.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} can't be read as TOML: {error}") from None
    try:
        filled = _fill(document, path, ())
        return Config.model_validate(filled, context={"folder": path.absolute().parent})
    except ValidationError as error:
        lines = [f"{path}: {_explain(details)}" for details in error.errors()]
        raise ConfigError("\n".join(lines)) from None


def _fill(value: Any, path: Path, key: Key) -> Any:
    def from_environment(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{path}: {_spell(key)}: set the environment variable {match[1]}.")
        return os.environ[match[1]]

    match value:
        case str():
            return re.sub(r"\$\{(\w+)\}", from_environment, value)
        case dict():
            return {name: _fill(item, path, (*key, name)) for name, item in value.items()}
        case list():
            return [_fill(item, path, (*key, index)) for index, item in enumerate(value)]
    return value


def _spell(key: Key) -> str:
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in key)
    return "".join(steps).lstrip(".")


def _explain(details: ErrorDetails) -> str:
    key = details["loc"]
    match details["type"]:
        case "extra_forbidden":
            fix = f"unknown key. {suggest(str(key[-1]), _keys_of(key[:-1]))}"
        case "missing":
            fix = "this key is needed. Add it."
        case "list_type" | "tuple_type" if len(key) == 1:
            fix = f"write the header with double brackets: [[{key[0]}]]"
        case _:
            fix = details["msg"].removeprefix("Value error, ")
    return f"{_spell(key)}: {fix}" if key else fix


def _keys_of(key: Key) -> list[str]:
    """Return the keys allowed in the table at this place."""
    models: list[type[BaseModel]] = [Config]
    for step in key:
        fields = [model.model_fields[str(step)] for model in models if step in model.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]
