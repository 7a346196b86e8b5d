"""`millpond probe`."""

import os
from typing import Annotated, Literal

import typer
from typer import Option

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, progress
from millpond.core.errors import InputError


def command(
    url: Annotated[str, typer.Argument(help="The server, like opc.tcp://10.0.0.5:4840.")],
    browse: Annotated[
        list[str] | None, Option(help="A pattern such as 'Machine/ShotEnd/*'. May be repeated.")
    ] = None,
    sampling_ms: Annotated[
        list[float] | None,
        Option(
            min=0, max=60_000, help="An interval to try; 0 is every change. [default: 0, 100, 1000]"
        ),
    ] = None,
    seconds: Annotated[
        float, Option(min=0, max=3600, help="How long to measure each interval. 0 only browses.")
    ] = 2,
    security: Annotated[
        Literal["encrypt", "sign", "none"] | None,
        Option(help="By default the best that the server offers and we trust."),
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Put the server's certificate on the trust list.")
    ] = False,
    username: Annotated[
        str | None, Option(help="Log in, with the password in the variable OPCUA_PASSWORD.")
    ] = None,
    asset: Annotated[str | None, Option(help="The asset to write in the config.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Browse an OPC UA server, measure requested against delivered rate, and print config.

    If the config file has a server of this address, its asset, security and login are used.

    \b
    Example:
      millpond probe opc.tcp://127.0.0.1:4840 --browse 'Machine/*' >> millpond.toml
    """
    from pydantic import SecretStr

    from millpond.core.config import Config, load
    from millpond.core.config.base import check_asset
    from millpond.core.config.collection import Login, with_port

    try:
        url = with_port(url, {"opc.tcp": 4840})
    except ValueError as error:
        raise InputError(f"URL: {error}.") from None
    try:
        asset = asset and check_asset(asset)
    except ValueError as error:
        raise InputError(f"--asset: {error}.") from None
    settings = load(config) if config != DEFAULT_CONFIG or config.exists() else Config()
    known = next((server for server in settings.opcua if server.url == url), None)
    login: Login = known or Login()
    if username:
        if "OPCUA_PASSWORD" not in os.environ:
            raise InputError("--username needs the password in the variable OPCUA_PASSWORD.")
        login = Login(username=username, password=SecretStr(os.environ["OPCUA_PASSWORD"]))

    from millpond.ingestion.opcua.probe import Request, as_config, probe
    from millpond.ingestion.opcua.trust import Certificates

    security = security or (known.security if known and not trust else None)
    intervals = sampling_ms or [0, 100, 1000]
    request = Request(url, security, login, trust, browse or ["*"], intervals, seconds)
    with progress("Connecting") as report:
        survey = probe(request, Certificates(settings.collector.path / "pki"), report)
    print("\n".join(as_config(survey, asset or (known.asset if known else "company/site/machine"))))
