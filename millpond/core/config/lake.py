"""`[lake]`: where the tables live."""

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
    region: str = "us-east-1"
    access_key: SecretStr | None = None
    secret_key: SecretStr | None = None


class LakeConfig(Section):
    """A folder, an `s3a://` prefix or a catalog.

    With a catalog, `path` still holds what is not a table: landing, checkpoints and locks.
    """

    path: str = "lake"
    catalog: str | None = Field(None, pattern=r"^[\w-]+$")
    timezone: Timezone = "UTC"
    landing: ConfigPath | None = None
    keep_days: dict[str, PositiveFloat] = Field(default_factory=dict)
    s3: S3Config = S3Config()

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
    def _keys_come_in_pairs(self) -> Self:
        if (self.s3.access_key is None) != (self.s3.secret_key is None):
            raise ValueError("give both s3.access_key and s3.secret_key, or neither")
        return self

    @property
    def on_s3(self) -> bool:
        return self.path.startswith("s3a://")

    @property
    def landing_folder(self) -> Path | None:
        """The local folder that a collector with no broker fills. A lake on S3 must name one."""
        return self.landing or (None if self.on_s3 else Path(self.path, "landing"))
