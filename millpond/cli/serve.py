"""`millpond serve`."""

import signal
import socket
import threading
from contextlib import suppress
from typing import Annotated

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption
from millpond.core.config import load
from millpond.core.config.serving import is_loopback
from millpond.core.errors import ConfigError, SetupError


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 8000.")] = None,
    host: Annotated[
        str | None,
        typer.Option(help="By default 127.0.0.1. Any other machine needs [[serve.credentials]]."),
    ] = None,
) -> None:
    """Serve the web page and the REST API, and deliver the config's pushes.

    \b
    Example: millpond serve --port 8080
    """
    settings = load(config)
    serve = settings.serve.model_copy(update={"host": host or settings.serve.host})
    if not is_loopback(serve.host) and not serve.credentials:
        raise ConfigError(
            f"--host {host} would open the lake to other machines. "
            f"Add [[serve.credentials]] with a name and a password to {config}."
        )
    import uvicorn

    from millpond.serving import jobs
    from millpond.serving.app import create_app
    from millpond.serving.push.outbox import Outbox

    app = create_app(settings.model_copy(update={"serve": serve}))
    options = uvicorn.Config(
        app,
        log_level="warning",
        server_header=False,
        ssl_certfile=serve.certificate,
        ssl_keyfile=serve.key,
    )
    try:
        options.load()
    except OSError as error:
        raise ConfigError(f"[serve] certificate and key can't be used: {error}") from None
    listener = _listen(serve.host, serve.port if port is None else port)
    name = f"[{serve.host}]" if ":" in serve.host else serve.host
    scheme = "https" if serve.certificate else "http"
    print(f"Serving {scheme}://{name}:{listener.getsockname()[1]} until Ctrl-C.", flush=True)

    stop = threading.Event()
    outboxes = [Outbox(endpoint, stop) for endpoint in settings.push]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with jobs.following(outboxes, app.state.engine, stop), suppress(KeyboardInterrupt):
        uvicorn.Server(options).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SetupError(
            f"Can't listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
    # Else each answer on a kept connection waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
