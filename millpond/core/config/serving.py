"""The sections on the web page, exports and pushes."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AwareDatetime,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from millpond.core.config.base import Asset, ConfigPath, Section, beside_config

# Asset paths, each standing for itself and all below it. An empty list would read as "all".
type Assets = Annotated[tuple[Asset, ...], Field(min_length=1)]


def is_loopback(host: str) -> bool:
    """Say whether a name or address can only mean this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Credential(Section):
    """A login, for HTTP Basic. With `assets`, it sees nothing of any other asset."""

    name: str = Field(pattern=r"^[^:]+$")
    password: SecretStr
    assets: Assets | None = None

    @field_validator("password")
    @classmethod
    def _not_empty(cls, password: SecretStr) -> SecretStr:
        if not password.get_secret_value():
            raise ValueError('it is empty. Give one, such as "${MILLPOND_PASSWORD}"')
        return password


class ServeConfig(Section):
    """`[serve]`: where to listen, and who may look."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    names: tuple[str, ...] = ()
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None
    credentials: tuple[Credential, ...] = ()

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if not self.credentials and not all(map(is_loopback, (self.host, *self.names))):
            raise ValueError(
                "`host` or `names` would open the lake to other machines. "
                "Add [[serve.credentials]] with a name and a password"
            )
        if len({login.name for login in self.credentials}) < len(self.credentials):
            raise ValueError("two credentials have the same name. Rename one")
        if self.key and not self.certificate:
            raise ValueError("`key` needs its `certificate`")
        return self


class ExportConfig(Section):
    """`[[exports]]`: a SQL database to keep tables current in."""

    url: SecretStr
    password: SecretStr | None = None
    tables: tuple[str, ...] = Field(min_length=1)
    database_schema: str | None = Field(None, alias="schema")
    assets: Assets | None = None

    @field_validator("url")
    @classmethod
    def _file_beside_config(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        if file := re.fullmatch(r"sqlite:///(.+)", url.get_secret_value()):
            return SecretStr(f"sqlite:///{beside_config(Path(file[1]), info)}")
        return url


class PushConfig(Section):
    """`[[push]]`: an HTTP endpoint for runs and alerts. `name` says whose outbox it is."""

    name: str = Field(pattern=r"^[\w-]+$")
    url: SecretStr
    events: tuple[Literal["runs", "alerts"], ...] = Field(("runs", "alerts"), min_length=1)
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    assets: Assets | None = None
    since: AwareDatetime | None = None

    @field_validator("url")
    @classmethod
    def _http(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"\s", url.get_secret_value()):
            raise ValueError("give an http:// or https:// address")
        return url

    @field_validator("headers")
    @classmethod
    def _one_line(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+:[!-~]+( +[!-~]+)*", f"{name}:{value.get_secret_value()}"):
                raise ValueError(f"{name} must be one line of plain ASCII")
        return headers


class ServingSections(Section):
    """The sections on the web page, exports and pushes."""

    serve: ServeConfig = ServeConfig()
    exports: tuple[ExportConfig, ...] = ()
    push: tuple[PushConfig, ...] = ()

    @field_validator("push")
    @classmethod
    def _own_outboxes(cls, endpoints: tuple[PushConfig, ...]) -> tuple[PushConfig, ...]:
        if len({endpoint.name.lower() for endpoint in endpoints}) < len(endpoints):
            raise ValueError("two endpoints have the same name. Rename one")
        return endpoints
