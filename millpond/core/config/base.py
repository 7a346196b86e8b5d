"""What every section of the config file is made of."""

from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    """A table of the config file. An unknown key is a mistake, and errors never show a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, validate_default=True
    )


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Read a relative path from the config file's folder."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def _asset(path: str) -> str:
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
Asset = Annotated[str, AfterValidator(_asset)]
Timezone = Annotated[str, AfterValidator(_timezone)]
