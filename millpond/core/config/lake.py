"""`[lake]`: where the tables live."""

import re
from pathlib import Path
from typing import Self

from pydantic import (
    Field,
    PositiveFloat,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from millpond.core.config.base import ConfigPath, Section, Timezone, beside_config


class S3Config(Section):
    """How to reach S3 or MinIO. Without keys, the AWS libraries look for their own."""

    endpoint: str | None = None
    """For MinIO, its URL. By default AWS."""
    region: str = "us-east-1"
    """The bucket's region."""
    access_key: SecretStr | None = None
    """Give it as `"${NAME}"`."""
    secret_key: SecretStr | None = None
    """Give it as `"${NAME}"`."""


class LakeConfig(Section):
    """Where the tables live: in a folder, on S3 or in a catalog."""

    path: str = "lake"
    """A folder, or `s3a://bucket/prefix`."""
    catalog: str | None = Field(None, pattern=r"^[\w-]+$")
    """Keep the tables in this catalog. `path` still holds landing, checkpoints and locks."""
    timezone: Timezone = "UTC"
    """The zone of times that carry none, and of days and shifts."""
    landing: ConfigPath | None = None
    """The local folder that a collector with no broker fills. By default `path/landing`."""
    keep_days: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Days by table, such as `{ "silver.readings" = 730 }`. By default all is kept."""
    s3: S3Config = S3Config()
    """For a `path` on S3."""

    @field_validator("path")
    @classmethod
    def _place(cls, path: str, info: ValidationInfo) -> str:
        scheme, is_url, rest = path.partition("://")
        if not is_url:
            return str(beside_config(Path(path), info))
        if scheme not in ("s3", "s3a"):
            raise ValueError("give a folder, or s3a://bucket/prefix")
        return f"s3a://{rest.rstrip('/')}"

    @model_validator(mode="after")
    def _keys_are_in_their_place(self) -> Self:
        if (self.s3.access_key is None) != (self.s3.secret_key is None):
            raise ValueError("give both s3.access_key and s3.secret_key, or neither")
        # Messages and logs show these addresses.
        if "@" in (self.s3.endpoint or "") or re.match(r"s3a://[^/]*:.*@", self.path):
            raise ValueError("give the keys as s3.access_key and s3.secret_key, not in an address")
        return self

    @property
    def on_s3(self) -> bool:
        return self.path.startswith("s3a://")

    @property
    def landing_folder(self) -> Path | None:
        """The local folder that a collector with no broker fills. A lake on S3 must name one."""
        return self.landing or (None if self.on_s3 else Path(self.path, "landing"))


class LakeSections(Section):
    """The section on the lake."""

    # Validated like a given table, so that the default folder is beside the file.
    lake: LakeConfig = Field(default_factory=dict)  # type: ignore[assignment]
