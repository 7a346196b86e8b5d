"""The sections on watched folders, KPIs, alerts and follow-up jobs."""

import ast
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from millpond.core.config.base import Asset, ConfigPath, Name, Section, Timezone
from millpond.core.errors import suggest
from millpond.core.expressions import parse_expression

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Rule = Literal["beyond_limits", "run", "trend", "two_of_three", "four_of_five"]

_LIMITS = ("unit", "lower_tolerance", "upper_tolerance", "result_state", "workcycle_counter")
_STOPS = ("category", "cause_number", "description", "i_class", "i_start", "i_end", "duration")
_ORDERS = ("order_type", "order_number")
# The columns that each format knows, by the names that they have unless `columns` renames them.
COLUMNS = {
    "press": (
        *("dt", "date", "sensorID", "param_name", "result_value", "locationID"),
        *(_LIMITS + _STOPS + _ORDERS),
    ),
    "long": ("time", "date", "sensor", "tag", "value", "location", *_LIMITS),
    "wide": ("time", "date"),
}
_KEYS_BY_FORMAT = {
    "columns": tuple(COLUMNS),
    "tags": ("wide",),
    "variables": ("run",),
    "derived": (*COLUMNS, "run"),
    "duration_unit": ("press",),
}
_DAY_MINUTES = 24 * 60


def _expression(text: str) -> str:
    parse_expression(text)
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError('name an encoding, like "cp1252" or "utf-16"') from None
    return name


class Derived(Section):
    """A variable that is computed from others of the same time. A bare expression will do."""

    expression: Annotated[str, AfterValidator(_expression)]
    """Arithmetic on tags and earlier derived variables: up to 500 characters, and 500 terms."""
    unit: str | None = None
    """The result's unit."""
    lower_tolerance: float | None = None
    """The least good value."""
    upper_tolerance: float | None = None
    """The greatest good value."""

    @model_validator(mode="before")
    @classmethod
    def _bare_expression(cls, given: Any) -> Any:
        return {"expression": given} if isinstance(given, str) else given


class FileFormat(Section):
    """How a folder's files are read. Bronze keeps this with each file."""

    format: Literal["press", "run", "messages", "images", "wide", "long"]
    """What a file holds."""
    asset: Asset | None = None
    """The machine. A `messages` folder needs none."""
    timezone: Timezone | None = None
    """The zone of times that carry none. By default the lake's."""
    day_first: bool | None = None
    """How to read 01/02/2027, if a whole file is ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if a whole file is ambiguous."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """`cp1252` for Windows' "ANSI", `utf-16` for its "Unicode"."""
    sheet: str | None = None
    """By default a workbook's first with a table."""
    columns: dict[str, Name] = Field(default_factory=dict)
    """Our names of columns and the file's: `{ time = "Zeit" }`."""
    tags: dict[Name, Name] = Field(default_factory=dict)
    """For `wide`: tags and their columns. By default every column is a tag."""
    variables: dict[str, list[Name]] = Field(default_factory=dict)
    """For `run`: each process's columns, as in `{ CMT = ["current", "voltage"] }`."""
    derived: dict[Name, Derived] = Field(default_factory=dict)
    """Computed variables by name."""
    duration_unit: Literal["s", "min", "h"] | None = None
    """For `press`: the unit of `duration`, if the file does not show it."""

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        if self.asset is None and self.format != "messages":
            raise ValueError('say which machine the files are from: asset = "acme/aachen/press1"')
        for key, formats in _KEYS_BY_FORMAT.items():
            if getattr(self, key) and self.format not in formats:
                raise ValueError(f"`{key}` does not apply to the format {self.format}. Remove it")
        known = COLUMNS.get(self.format, ())
        for name in self.columns:
            if name.lower() not in map(str.lower, known):
                raise ValueError(
                    f"columns: a {self.format} file has no '{name}'. Write our name = \"the file's"
                    f' name". {suggest(name, known)}'
                )
        if self.format == "run" and not self.variables:
            raise ValueError('name each process\'s columns: variables = { CMT = ["current"] }')
        if any(len(set(names)) < len(names) or not names for names in self.variables.values()):
            raise ValueError("variables: give each process a list of distinct names")
        self.expressions()
        return self

    def expressions(self) -> dict[str, ast.expr]:
        """Return each derived variable's tree, in terms of the files' own tags."""
        trees: dict[str, ast.expr] = {}
        for name, derived in self.derived.items():
            trees[name] = parse_expression(derived.expression, trees)
        return trees


class FolderConfig(FileFormat):
    """A watched folder."""

    path: ConfigPath
    """Subfolders are watched too."""
    name: str = ""
    """Its `source` in the lake, by default `path` as written. Keep it if the folder moves."""
    pattern: Name = "*"
    """Which names to take, in any letter case."""
    settle_seconds: float = Field(5.0, ge=0, le=3600)
    """How long a file must be unchanged."""
    unfinished_minutes: Positive = 60.0
    """How long a run file may lack its `end` line."""
    silent_minutes: Positive | None = None
    """Raise an alert if no file comes for this long."""
    machine: Asset | None = None
    """Whose cycles and parts pictures show, if not `asset`'s own."""
    move_to: ConfigPath | None = None
    """Where a file goes once bronze has committed it."""
    delete: bool = False
    """Delete a file once bronze has committed it."""

    @model_validator(mode="before")
    @classmethod
    def _named_by_path(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("path"), str | Path):
            return {"name": Path(given["path"]).as_posix(), **given}
        return given

    @model_validator(mode="after")
    def _one_fate(self) -> Self:
        if self.delete and self.move_to:
            raise ValueError("give move_to or delete, not both")
        if self.move_to and self.move_to.resolve() == self.path.resolve():
            raise ValueError("move_to must be another folder than path")
        return self

    def takes(self, name: str) -> bool:
        """Tell whether a file's path from the folder, or its bare name, fits the pattern."""
        pattern = self.pattern.lower().removeprefix("**/")
        return fnmatchcase(
            name.lower() if "/" in pattern else PurePosixPath(name).name.lower(), pattern
        )

    def file_format(self, timezone: str) -> FileFormat:
        """Return just the keys on reading, with the lake's time zone if the folder has none."""
        keys = self.model_dump(include=set(FileFormat.model_fields))
        return FileFormat.model_validate(keys | {"timezone": self.timezone or timezone})


class Limits(Section):
    """Tolerances for a tag whose readings bring none. Without any, it is only charted."""

    asset: Asset
    """The machine."""
    tag: Name
    """The signal."""
    lower: float | None = None
    """The least good value."""
    upper: float | None = None
    """The greatest good value."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.lower is not None and self.upper is not None and self.lower > self.upper:
            raise ValueError("lower is above upper")
        return self


class KpiConfig(Section):
    """A production day begins with the first shift, or at midnight if there is none."""

    shifts: dict[Name, str] = Field(default_factory=dict)
    """Hours by name, in the order of the day: `{ early = "06:00-14:00" }`."""
    ideal_cycle_seconds: dict[Asset, Positive] = Field(default_factory=dict)
    """By asset, for performance and OEE."""

    @model_validator(mode="after")
    def _shifts_fill_one_day(self) -> Self:
        if "all" in self.shifts:
            raise ValueError("shifts: `all` stands for the whole day. Choose another name")
        minutes = list(self.shift_minutes.values())
        if minutes and minutes[-1][1] > minutes[0][0] + _DAY_MINUTES:
            raise ValueError("shifts: list them in the order of the day, with no overlap")
        return self

    @property
    def shift_minutes(self) -> dict[str, tuple[int, int]]:
        """Each shift's start and end, in minutes after the midnight before the first."""
        minutes, latest = {}, 0
        for name, hours in self.shifts.items():
            clock = r"\s*([01]?\d|2[0-4]):([0-5]\d)\s*"
            if not (match := re.fullmatch(f"{clock}[-–]{clock}", hours)):
                raise ValueError(f'shifts: write {name} like "06:00-14:00"')
            start, end = (60 * int(match[place]) + int(match[place + 1]) for place in (1, 3))
            start = latest + (start - latest) % _DAY_MINUTES
            latest = start + ((end - start) % _DAY_MINUTES or _DAY_MINUTES)
            minutes[name] = (start, latest)
        return minutes


class AlertConfig(Section):
    """When alerts are raised, and when they end."""

    quiet_minutes: Positive = Field(30.0, le=_DAY_MINUTES)
    """The pause that ends an episode."""
    silent_minutes: Positive = 15.0
    """How long a server or broker may be silent. A folder has its own key."""
    rules: tuple[Rule, ...] = ("beyond_limits", "run", "trend", "two_of_three", "four_of_five")
    """The control-chart rules to apply."""
    min_breaks: int = Field(12, ge=1)
    """The rule breaks that make a cluster; 1 gives the textbook chart."""
    image_score: Positive = 8.0
    """The score from which a picture is unusual."""


class Followup(Section):
    """A job to run after new data is refined: a program and its arguments, with no shell."""

    name: Name
    """What messages call the job."""
    command: list[str] = Field(min_length=1, repr=False)
    """The program and its arguments."""
    every_minutes: float = Field(0.0, ge=0)
    """It runs at most this often."""
    timeout_minutes: Positive = 60.0
    """It is ended after this long."""
    folder: ConfigPath = Path()
    """Where it runs."""


class FileSections(Section):
    """The sections on watched folders, KPIs, alerts and follow-up jobs."""

    folders: tuple[FolderConfig, ...] = ()
    limits: tuple[Limits, ...] = ()
    kpis: KpiConfig = KpiConfig()
    alerts: AlertConfig = AlertConfig()
    followups: tuple[Followup, ...] = ()

    @field_validator("folders")
    @classmethod
    def _folders_differ(cls, folders: tuple[FolderConfig, ...]) -> tuple[FolderConfig, ...]:
        if len({(folder.name, folder.pattern) for folder in folders}) < len(folders):
            raise ValueError("a folder is listed twice. Give each entry its own pattern")
        return folders

    @field_validator("followups")
    @classmethod
    def _jobs_differ(cls, jobs: tuple[Followup, ...]) -> tuple[Followup, ...]:
        if len({job.name for job in jobs}) < len(jobs):
            raise ValueError("give each job its own name")
        return jobs
