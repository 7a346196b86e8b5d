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
Assets = Annotated[tuple[Asset, ...], Field(min_length=1)]


def is_loopback(host: str) -> bool:
    """Say whether a name or address can only mean this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Credential(Section):
    """A login, for HTTP Basic. With `assets`, it sees nothing of any other asset."""

    name: str = Field(pattern=r"^[^:]+$")
    """The login's name."""
    password: SecretStr
    """Give it as `"${NAME}"`."""
    assets: Assets | None = None
    """Only these assets and those below them."""

    @field_validator("password")
    @classmethod
    def _not_empty(cls, password: SecretStr) -> SecretStr:
        if not password.get_secret_value():
            raise ValueError('it is empty. Give one, such as "${MILLPOND_PASSWORD}"')
        return password


class ServeConfig(Section):
    """Where `serve` listens, and who may look."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `credentials`."""
    port: int = Field(8000, ge=1, le=65535)
    """The port to listen on."""
    names: tuple[str, ...] = ()
    """The host names that users call it by."""
    certificate: ConfigPath | None = None
    """A PEM file, for HTTPS."""
    key: ConfigPath | None = None
    """The certificate's key, if that file lacks it."""
    credentials: tuple[Credential, ...] = ()
    """Logins."""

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
    """A SQL database to keep tables current in."""

    url: SecretStr
    """Any SQLAlchemy URL."""
    password: SecretStr | None = None
    """Give it as `"${NAME}"`."""
    tables: tuple[str, ...] = Field(min_length=1)
    """Silver and gold tables, or `parts_with_tags`."""
    database_schema: str | None = Field(None, alias="schema")
    """The database's schema to write in."""
    assets: Assets | None = None
    """Only these assets and those below them."""

    @field_validator("url")
    @classmethod
    def _file_beside_config(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        if file := re.fullmatch(r"sqlite:///(.+)", url.get_secret_value()):
            return SecretStr(f"sqlite:///{beside_config(Path(file[1]), info)}")
        return url


class PushConfig(Section):
    """An HTTP endpoint for runs and alerts."""

    name: str = Field(pattern=r"^[\w-]+$")
    """Names its outbox: a new name starts from the beginning."""
    url: SecretStr
    """An `http://` or `https://` address."""
    events: tuple[Literal["runs", "alerts"], ...] = Field(("runs", "alerts"), min_length=1)
    """What to send."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Such as `{ Authorization = "Bearer ${TOKEN}" }`."""
    assets: Assets | None = None
    """Only these assets and those below them."""
    since: AwareDatetime | None = None
    """By default all that the lake holds is sent."""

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
