"""TLS and login settings for the Kafka and MQTT clients."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kafka.errors import KafkaTimeoutError, SaslAuthenticationFailedError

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


@contextmanager
def explaining_kafka() -> Iterator[None]:
    """Raise a ConnectionError that says why a client could not start.

    kafka-python raises the same timeout for every cause, and tells only its log.
    """
    causes: list[Exception] = []

    def note(record: logging.LogRecord) -> bool:
        causes.extend(one for one in record.args or () if isinstance(one, Exception))
        return False

    logger = logging.getLogger("kafka.net.manager")
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(note)
    try:
        yield
    except KafkaTimeoutError as error:
        raise ConnectionError(_advice([*causes, error])) from None
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)


def _advice(causes: list[Exception]) -> str:
    if any(isinstance(cause, SaslAuthenticationFailedError) for cause in causes):
        return "the broker refuses the login. Check username, password and sasl"
    cause = causes[0]
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        return f"{cause}. Check ca_file, and that the certificate names this host"
    if "disconnected" in str(cause):  # A broker hangs up on a wrong login, at times unheard.
        return f"{cause}. Check username, password and whether that port wants TLS or a certificate"
    return f"{cause}. Check that it runs, and whether that port wants TLS, a login or a certificate"
