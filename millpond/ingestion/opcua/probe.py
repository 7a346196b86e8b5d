"""`millpond probe`: what a server offers and how fast it delivers, written as config."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from asyncua import Client, ua

from millpond.core.config.collection import Group, Login
from millpond.core.errors import InputError, SetupError
from millpond.ingestion import wire
from millpond.ingestion.opcua import items, nodes, publishing
from millpond.ingestion.opcua.decode import decode
from millpond.ingestion.opcua.session import ANSWER_SECONDS, Session, connect
from millpond.ingestion.opcua.state import Item
from millpond.ingestion.opcua.trust import Certificates, UntrustedError, offered
from millpond.ingestion.retry import explain, silence_libraries

# A probe must not bring a running machine's server down.
MEASURED_TAGS = 1000
_PUBLISHING_MS = 250


@dataclass(frozen=True)
class Request:
    url: str
    security: str | None
    login: Login
    trust: bool
    patterns: Sequence[str]
    sampling_ms: Sequence[float]
    seconds: float


@dataclass(frozen=True)
class Rate:
    """What came of asking for one sampling interval. `hertz` is by tag."""

    requested_ms: float
    granted_ms: float
    queue: int
    hertz: dict[str, float]


@dataclass(frozen=True)
class Survey:
    url: str
    offered: list[str]
    security: str
    login: Login
    tags: list[wire.TagDescription]
    rates: list[Rate]


def probe(request: Request, certificates: Certificates, report: Callable[[str], None]) -> Survey:
    silence_libraries()
    try:
        return asyncio.run(_survey(request, certificates, report))
    except UntrustedError as error:
        raise SetupError(f"{request.url}: {error}, or run this again with --trust.") from None
    except (OSError, ua.UaError, SetupError, publishing.SubscriptionLostError) as error:
        hint = " Check the address, and that the server runs." * isinstance(error, OSError)
        raise SetupError(f"{request.url}: {explain(error)}.{hint}") from None


async def _survey(
    request: Request, certificates: Certificates, report: Callable[[str], None]
) -> Survey:
    choices = offered(await Client(request.url, ANSWER_SECONDS).connect_and_get_server_endpoints())
    security = await _choose_security(request, choices, certificates)
    async with connect(request.url, security, request.login, certificates) as session:
        try:
            report("Browsing")
            namespaces = await session.namespaces()
            found = await nodes.browse(session, request.patterns)
            if not found:
                raise InputError(
                    f"No variable matches {', '.join(request.patterns)}. Try without --browse."
                )
            tags = await nodes.describe(session, found, namespaces)
            measured = list(found.items())[:MEASURED_TAGS]
            rates = []
            for sampling_ms in request.sampling_ms if request.seconds else ():
                report(f"Measuring {_rate(sampling_ms)}")
                rates.append(await _measure(session, measured, sampling_ms, request.seconds))
        finally:
            with contextlib.suppress(ua.UaError, OSError):
                await session.close()
    return Survey(request.url, choices, security, request.login, tags, rates)


async def _choose_security(request: Request, choices: list[str], certificates: Certificates) -> str:
    """Take the best that works. A login is never sent unprotected unless that was asked for."""
    can_go_without = "none" in choices and not request.login.is_given and not request.security
    security = request.security or (choices[0] if can_go_without else "encrypt")
    if security != "none":
        try:
            await certificates.secure(Client(request.url, ANSWER_SECONDS), security)
        except UntrustedError as error:
            if request.trust:
                error.file.replace(certificates.trusted / error.file.name)
            elif can_go_without:
                return "none"
            else:
                raise
    return security


async def _measure(
    session: Session, tags: Sequence[tuple[str, ua.NodeId]], sampling_ms: float, seconds: float
) -> Rate:
    subscription = await publishing.subscribe(session, _PUBLISHING_MS)
    asked = {i: (Item(tag=tag, group=None, node=""), node) for i, (tag, node) in enumerate(tags)}
    await items.monitor(session, subscription.id, asked, {None: Group()}, sampling_ms)
    counts = np.zeros(len(tags))
    # Counting starts once the first values, and what queued up behind them, have come.
    start_us = end_us = 0
    delivery, deadline = publishing.Delivery(1), time.monotonic() + seconds + ANSWER_SECONDS
    with contextlib.suppress(publishing.SilenceError):
        while end_us - start_us < seconds * 1e6 and time.monotonic() < deadline:
            arguments = delivery.next_sequence, delivery.sequences
            delivery = await publishing.receive(session, subscription, *arguments)
            if start_us:
                counts += np.bincount(decode(delivery.runs).handle, minlength=len(tags))[
                    : len(tags)
                ]
                end_us = delivery.last_us
            elif delivery.runs and not delivery.has_more:
                start_us = end_us = delivery.last_us
    await session.services.delete_subscriptions([subscription.id])
    granted = [item for item, _ in asked.values() if item.id is not None]
    hertz = counts / max((end_us - start_us) / 1e6, seconds)
    return Rate(
        sampling_ms,
        min((item.sampling_ms for item in granted), default=0),
        min((item.queue for item in granted), default=0),
        {item.tag: float(hertz[i]) for i, (item, _) in asked.items() if item.id is not None},
    )


def as_config(survey: Survey, asset: str) -> Iterator[str]:
    """Yield the lines of an `[[opcua]]` section. All that was measured is in its comments."""
    yield f"# {len(survey.tags):,} variables. Security offered: {', '.join(survey.offered)}."
    if survey.rates:
        measured = min(len(survey.tags), MEASURED_TAGS)
        yield f"# Requested against delivered rate, for {measured:,} of them:"
        header = (
            "requested",
            "granted",
            "queue",
            "changing",
            "median tag",
            "fastest tag",
            "in all",
        )
        for row in (header, *map(_row, survey.rates)):
            yield "#" + "".join(f"{cell:>14}" for cell in row)
    yield "[[opcua]]"
    yield f"asset = {_quote(asset)}"
    yield f"url = {_quote(survey.url)}"
    can_do_better = survey.security == "none" and survey.offered != ["none"]
    advice = "  # To encrypt instead, probe again with --trust." * can_do_better
    yield f"security = {_quote(survey.security)}{advice}"
    for key in ("username", "certificate", "private_key"):
        if value := getattr(survey.login, key):
            yield f"{key} = {_quote(str(value))}"
    if survey.login.password:
        yield 'password = "${OPCUA_PASSWORD}"'
    yield "\n[opcua.nodes]"
    for tag in survey.tags:
        hertz = survey.rates[0].hertz.get(tag.tag) if survey.rates else None
        facts = [tag.unit, hertz and f"{hertz:.1f} Hz", tag.description]
        # The server's words stay one line of comment, whatever they contain.
        comment = "".join(
            c if c.isprintable() else " " for c in "; ".join(map(str, filter(None, facts)))
        )
        # The config would take ${NAME} in an id for a secret, and send that to the server.
        off = "# " * ("${" in tag.node)
        yield f"{off}{_quote(tag.tag)} = {_quote(tag.node)}" + (f"  # {comment}" if comment else "")


def _row(rate: Rate) -> tuple[str, ...]:
    changing = [hertz for hertz in rate.hertz.values() if hertz] or [0]
    return (
        _rate(rate.requested_ms),
        _rate(rate.granted_ms),
        f"{rate.queue:,}",
        f"{np.count_nonzero(changing):,} tags",
        f"{np.median(changing):,.1f} Hz",
        f"{max(changing):,.1f} Hz",
        f"{sum(changing):,.0f}/s",
    )


def _rate(interval_ms: float) -> str:
    return f"{1000 / interval_ms:.4g} Hz" if interval_ms > 0 else "every change"


def _quote(text: str) -> str:
    """Write a TOML string. JSON's escapes are TOML's too, but JSON leaves DEL as it is."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
