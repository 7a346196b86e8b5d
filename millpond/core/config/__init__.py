"""`millpond.toml`: read, checked, and with `${NAME}` filled in from the environment."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from millpond.core.config.collection import CollectionSections
from millpond.core.config.cycles import CycleSections
from millpond.core.config.files import FileSections
from millpond.core.config.lake import LakeSections
from millpond.core.config.parts import PartSections
from millpond.core.config.serving import ServingSections
from millpond.core.errors import ConfigError, suggest

type Key = Sequence[str | int]


class Config(
    ServingSections, CycleSections, PartSections, FileSections, CollectionSections, LakeSections
):
    """The whole config file. Each area declares its own sections, which are listed last first."""


def load(path: str | Path = "millpond.toml") -> Config:
    """Read a config file. A mistake raises a ConfigError with the file, the key and the fix."""
    path = Path(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. `millpond init` writes one.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it with that encoding.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} can't be read as TOML: {error}") from None
    try:
        filled = _fill(document, path, ())
        return Config.model_validate(filled, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in _explain_all(error))) from None
    except RecursionError:
        raise ConfigError(f"{path} nests its tables too deeply.") from None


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


def _explain_all(error: ValidationError) -> list[str]:
    """A list whose entries are wrong also counts as too short, which would only mislead."""
    errors = error.errors()
    holders = {details["loc"][:-1] for details in errors}
    return [_explain(e) for e in errors if e["type"] != "too_short" or e["loc"] not in holders]


def _explain(details: ErrorDetails) -> str:
    key = details["loc"]
    match details["type"]:
        case "extra_forbidden":
            fix = f"unknown key. {suggest(str(key[-1]), _keys_of(key[:-1]))}"
        case "missing":
            fix = "this key is needed. Add it."
        case "list_type" | "tuple_type" if len(key) == 1:
            fix = f"write the header with double brackets: [[{key[0]}]]"
        case "list_type" | "tuple_type":
            fix = f"write a list, in square brackets: {key[-1]} = [...]"
        case "model_type" if len(key) == 1:
            fix = f"write the header with single brackets: [{key[0]}]"
        case "string_type":
            fix = "write it as text, in quotes."
        case _:
            fix = details["msg"].removeprefix("Value error, ")
    return f"{_spell(key)}: {fix}" if key else fix


def _keys_of(key: Key) -> list[str]:
    """Return the keys allowed in the table at this place."""
    models: list[type[BaseModel]] = [Config]
    for step in key:
        fields = [model.model_fields[str(step)] for model in models if step in model.model_fields]
        models = [inner for field in fields for inner in models_in(field.annotation)] or models
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def models_in(annotation: Any) -> list[type[BaseModel]]:
    """Return the sections that a key of this type holds."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in models_in(argument)]
