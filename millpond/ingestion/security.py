"""TLS and login settings for the Kafka and MQTT clients."""

import ssl
from pathlib import Path
from typing import Any

from millpond.core.config.collection import KafkaConfig, Login
from millpond.core.errors import ConfigError


def tls_context(login: Login, ca_file: Path | None) -> ssl.SSLContext:
    """Check the server's certificate and name, against `ca_file` or the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if login.certificate:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(login.certificate, login.private_key, password="")
    except OSError as error:
        files = ", ".join(str(f) for f in (ca_file, login.certificate, login.private_key) if f)
        raise ConfigError(f"{files}: give PEM files and an unencrypted key ({error})") from None
    return context


def kafka_options(kafka: KafkaConfig) -> dict[str, Any]:
    """Return the arguments that any kafka-python client needs to reach these servers."""
    options: dict[str, Any] = {
        "bootstrap_servers": kafka.servers.split(","),
        "security_protocol": kafka.security_protocol,
    }
    if kafka.uses_tls:
        options["ssl_context"] = tls_context(kafka, kafka.ca_file)
    if kafka.username:
        options["sasl_mechanism"] = kafka.sasl
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = kafka.plain_password
    return options
