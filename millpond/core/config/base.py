"""What every section of the config file is made of."""

from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo


class Section(BaseModel):
    """A table of the config file. An unknown key is a mistake, and errors never show a value.

    The docstrings of a section and of its keys become docs/config.md.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        validate_default=True,
        use_attribute_docstrings=True,
    )


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Read a relative path from the config file's folder."""
    if "-----BEGIN" in str(path):  # A message about the missing file would show the key.
        raise ValueError("give the file's path, not its content")
    if any(character < " " for character in str(path)):
        raise ValueError("a backslash needs single quotes, as in 'C:\\data\\new'")
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def check_asset(path: str) -> str:
    if not all(segment.strip() for segment in path.split("/")):
        raise ValueError('write it as a path with no empty segment, like "acme/aachen/hpdc1"')
    return path


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('use an IANA zone name, like "Europe/Berlin"') from None
    return name


ConfigPath = Annotated[Path, AfterValidator(beside_config)]
Asset = Annotated[str, AfterValidator(check_asset)]
Name = Annotated[str, Field(min_length=1)]
Timezone = Annotated[str, AfterValidator(_timezone)]
