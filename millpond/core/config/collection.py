"""The sections that say what to collect and where to send it."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from millpond.core.config.base import Asset, ConfigPath, Name, Section

_NODE_ID = re.compile(
    r"(ns=\d{1,4};|nsu=[^;]+;)?"
    r"(i=\d{1,10}|s=.+|g=[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|b=[\w+/]+={0,2})"
)


def _node_id(text: str) -> str:
    found = _NODE_ID.fullmatch(text)
    if not found or (found[2].startswith("i=") and int(found[2][2:]) >= 2**32):
        raise ValueError(
            'write a node id like "nsu=urn:plant;i=10000" or "ns=2;s=Speed". '
            "`millpond probe URL` lists them"
        )
    return text


def _topic_filter(topic: str) -> str:
    if not topic or not re.fullmatch(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)", topic):
        raise ValueError('"+" stands for one whole level and "#" for all the rest, as in "ia/+/#"')
    return topic


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def with_port(url: str, ports: dict[str, int]) -> str:
    """Check a server's address, and add its scheme's usual port if it has none."""
    try:
        parts = urlsplit(url)
        port = parts.port or ports[parts.scheme]
        is_valid = parts.scheme in ports and bool((parts.hostname or "").encode("idna"))
    except (KeyError, ValueError):
        is_valid = False
    if not is_valid:
        forms = " or ".join(f'"{scheme}://host:{port}"' for scheme, port in ports.items())
        raise ValueError(f"write it like {forms}")
    if "@" in parts.netloc:
        raise ValueError("give the login as username and password, not in the address")
    return url if parts.port else parts._replace(netloc=f"{parts.netloc}:{port}").geturl()


NodeId = Annotated[str, AfterValidator(_node_id)]
File = Annotated[ConfigPath, AfterValidator(_existing)]


class Login(Section):
    """A name and password, or a certificate with its unencrypted key."""

    username: str | None = None
    """The login's name."""
    password: SecretStr | None = None
    """Give it as `"${NAME}"`."""
    certificate: File | None = None
    """For a login by certificate. PEM; OPC UA also takes DER."""
    private_key: File | None = None
    """That certificate's key, unencrypted."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.password is not None and self.username is None:
            raise ValueError("a password needs a username")
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("give both certificate and private_key, or neither")
        return self

    @property
    def is_given(self) -> bool:
        return bool(self.username or self.certificate)

    @property
    def plain_password(self) -> str | None:
        return None if self.password is None else self.password.get_secret_value()


class KafkaConfig(Login):
    """Where `collect` sends and `ingest` reads, in the place of the landing folder."""

    servers: str
    """`"host:9092"`, or several with commas."""
    topic: str = Field(default="millpond.batches", pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """Where batches go. It is created if absent and allowed, for records of up to 16 MB."""
    topics: tuple[Name, ...] = ("ia.*", "umh.v1.*")
    """Other producers' topics that `ingest` also reads. `*` is any text."""
    tls: bool | None = None
    """By default on with any login or certificate."""
    ca_file: File | None = None
    """The authorities to trust, in PEM. By default the system's."""
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How a username and password are checked."""

    @field_validator("servers", mode="before")
    @classmethod
    def _servers(cls, given: object) -> str:
        listed = given if isinstance(given, list) else str(given).split(",")
        servers = [str(server).strip() for server in listed]
        if not servers or not all(re.fullmatch(r"[^\s/@]+:\d{1,5}", one) for one in servers):
            raise ValueError('write them like "host:9092" or "host1:9092,host2:9092"')
        return ",".join(servers)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.username is not None and self.password is None:
            raise ValueError("a username needs a password")
        if self.tls is False and (self.ca_file or self.certificate):
            raise ValueError("ca_file and certificate need TLS. Remove them, or tls = false")
        return self

    @property
    def uses_tls(self) -> bool:
        """Unless `tls` says otherwise, any login or certificate turns it on."""
        implied = self.is_given or bool(self.ca_file)
        return implied if self.tls is None else self.tls

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.username else "") + ("SSL" if self.uses_tls else "PLAINTEXT")

    @property
    def topic_pattern(self) -> str:
        """`topic` and `topics`, where * is any text, as a regular expression for Python or Java."""
        globs = (self.topic, *self.topics)
        return "|".join(".*".join(map(re.escape, glob.split("*"))) for glob in globs)


class Group(Section):
    """Nodes that are sampled alike."""

    nodes: dict[Name, NodeId] = Field(default_factory=dict)
    """Tag names and their node ids: `{ speed = "nsu=urn:plant;i=10000" }`."""
    browse: tuple[Name, ...] = ()
    """Patterns. A tag is named by its path, such as `Furnace/Zone1/Temperature`."""
    sampling_ms: float | None = Field(default=None, ge=0, le=86_400_000)
    """How often the server looks at each node. By default every change is taken."""
    queue: int | None = Field(default=None, ge=1, le=1_000_000)
    """Values that the server keeps for each tag in a break. By default a minute's, or 6,000."""
    deadband: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The smallest change of a number to report, in the tag's own unit."""
    trigger: Literal["timestamp", "value"] = "timestamp"
    """Is the same value with a new time a sample? Use `"value"` if a server stamps every poll."""

    @field_validator("nodes", mode="before")
    @classmethod
    def _holds_no_setting(cls, nodes: object) -> object:
        """In TOML, a line added at the end of what `probe` printed falls into its last table."""
        for key, value in nodes.items() if isinstance(nodes, dict) else ():
            if key in cls.model_fields and not _NODE_ID.fullmatch(str(value)):
                raise ValueError(f"`{key}` stands among the nodes. Move it above their header")
        return nodes

    @property
    def takes_every_change(self) -> bool:
        return self.sampling_ms is None and not self.deadband


class OpcUaConfig(Group, Login):
    """One server, read in one session. Its own nodes are a group with no name."""

    asset: Asset
    """The machine. Several servers may share one, if their tags differ."""
    url: str
    """`opc.tcp://host:4840`."""
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    """With `"none"`, the server may have the password sent in the clear."""
    publishing_ms: float = Field(default=500, ge=10, le=60_000)
    """How often the server sends. It is shortened if the server grants only small queues."""
    groups: dict[Name, Group] = Field(default_factory=dict)
    """Subsystems by name. Each takes the settings that it lacks from its server."""

    @field_validator("url")
    @classmethod
    def _url(cls, url: str) -> str:
        return with_port(url, {"opc.tcp": 4840})

    @model_validator(mode="after")
    def _names_its_nodes(self) -> Self:
        groups = self.all_groups.values()
        if not any(group.nodes or group.browse for group in groups):
            raise ValueError("give nodes or browse. `millpond probe URL` prints them")
        for tag, count in Counter(tag for group in groups for tag in group.nodes).items():
            if count > 1:
                raise ValueError(f"the tag '{tag}' is in two groups. Rename one")
        return self

    @property
    def name(self) -> str:
        """What tables, logs and metrics call this source."""
        return f"{self.asset}@{self.url.removeprefix('opc.tcp://').rstrip('/')}"

    @property
    def all_groups(self) -> dict[str | None, Group]:
        """The named groups, which take the settings they lack from the server's, then its own."""
        shared = self.model_dump(include={"sampling_ms", "queue", "deadband", "trigger"})
        named: dict[str | None, Group] = {
            name: Group(**shared | group.model_dump(exclude_unset=True))
            for name, group in self.groups.items()
        }
        return {**named, None: Group(nodes=self.nodes, browse=self.browse, **shared)}


class MqttConfig(Login):
    """One broker."""

    url: str
    """`mqtt://host:1883`, or `mqtts://host:8883` for TLS. Only TLS hides a password."""
    topics: tuple[Annotated[str, AfterValidator(_topic_filter)], ...] = Field(min_length=1)
    """Filters such as `"ia/#"`, subscribed to with QoS 1."""
    client_id: Name | None = None
    """The name of our persistent session. By default made once, and kept in the spool."""
    ca_file: File | None = None
    """The authorities to trust, in PEM. By default the system's."""

    @field_validator("url")
    @classmethod
    def _url(cls, url: str) -> str:
        return with_port(url, {"mqtt": 1883, "mqtts": 8883})

    @model_validator(mode="after")
    def _certificates_need_tls(self) -> Self:
        if (self.ca_file or self.certificate) and not self.uses_tls:
            raise ValueError("ca_file and certificate need TLS. Start the url with mqtts://")
        return self

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def name(self) -> str:
        """What tables, logs and metrics call this source."""
        return f"{self.client_id}@{self.url}" if self.client_id else self.url


class CollectorConfig(Section):
    """The folder, spool and metrics of `collect`."""

    path: ConfigPath = Path("collector")
    """Holds the spool and the OPC UA certificates. On a local disk, for one collector."""
    spool_mb: float = Field(default=2048, gt=0, allow_inf_nan=False)
    """The spool is full at this size, or sooner if its disk runs short."""
    metrics_port: int = Field(default=9464, ge=0, le=65535)
    """Prometheus metrics on 127.0.0.1. With 0, none."""


class CollectionSections(Section):
    """The sections that say what to collect and where to send it."""

    kafka: KafkaConfig | None = None
    opcua: tuple[OpcUaConfig, ...] = ()
    mqtt: tuple[MqttConfig, ...] = ()
    # Validated like a given table, so that the default folder is beside the file.
    collector: CollectorConfig = Field(default_factory=dict)  # type: ignore[assignment]

    @field_validator("opcua", "mqtt")
    @classmethod
    def _are_distinct[T: (OpcUaConfig, MqttConfig)](cls, sources: tuple[T, ...]) -> tuple[T, ...]:
        for name, count in Counter(source.name for source in sources).items():
            if count > 1:
                raise ValueError(f"{name} is there twice. Join the two entries into one")
        return sources
