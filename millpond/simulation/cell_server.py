"""The machine's samples, served by a real OPC UA server and taken by `millpond collect`."""

import asyncio
import json
import logging
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from asyncua import Server, ua

from millpond.core.errors import SetupError
from millpond.ingestion import wire
from millpond.simulation.cell import MACHINE, TAGS, Sample

_NAMESPACE = "urn:millpond:demo"
_PATIENCE_SECONDS = 120
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def collect_live(state: Sequence[Sample], changes: Sequence[Sample]) -> list[bytes]:
    """Serve a state, play the changes with their own time stamps, and return what was collected."""
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="millpond-demo-") as scratch:
        return asyncio.run(_collect(Path(scratch), state, changes))


async def _collect(folder: Path, state: Sequence[Sample], changes: Sequence[Sample]) -> list[bytes]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"opc.tcp://127.0.0.1:{probe.getsockname()[1]}"
    server = Server()
    await server.init()
    server.set_endpoint(url)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    namespace = await server.register_namespace(_NAMESPACE)

    async def write(sample: Sample) -> None:
        stamp = _EPOCH + timedelta(microseconds=sample.time_us)
        value = ua.DataValue(_variant(sample), ua.StatusCode(), stamp, datetime.now(UTC))
        await server.write_attribute_value(ua.NodeId(sample.tag, namespace), value)

    for sample in state:
        await _add_variable(server, namespace, sample)
        await write(sample)
    (folder / "millpond.toml").write_text(_config(url), encoding="utf-8")
    async with server:
        with (folder / "log").open("wb") as log:
            collector = await asyncio.create_subprocess_exec(
                *(
                    sys.executable,
                    "-m",
                    "millpond",
                    "collect",
                    "--config",
                    folder / "millpond.toml",
                ),
                stdout=log,
                stderr=log,
            )
        try:
            await _landed(folder, collector, len(state))
            for sample in changes:
                await write(sample)
            return await _landed(folder, collector, len(state) + len(changes))
        finally:
            if collector.returncode is None:
                collector.terminate()
            await collector.wait()


async def _add_variable(server: Server, namespace: int, sample: Sample) -> None:
    _, unit, low, high, description = TAGS[MACHINE][sample.tag]
    node = await server.nodes.objects.add_variable_with_id(
        ua.NodeId(sample.tag, namespace), ua.QualifiedName(sample.tag, namespace), _variant(sample)
    )
    words = ua.DataValue(ua.Variant.from_python(ua.LocalizedText(description)))
    await node.write_attribute(ua.AttributeIds.Description, words)
    if unit:
        units = ua.EUInformation(DisplayName=ua.LocalizedText(unit))
        await node.add_property(0, "EngineeringUnits", units)
    if low is not None and high is not None:
        await node.add_property(0, "EURange", ua.Range(low, high))


def _variant(sample: Sample) -> ua.Variant:
    kind = ua.VariantType.String if isinstance(sample.value, str) else ua.VariantType.Double
    return ua.Variant(sample.value, kind)


def _config(url: str) -> str:
    lines = ["[collector]", "metrics_port = 0", "[[opcua]]", f'asset = "{MACHINE}"']
    lines += [f'url = "{url}"', 'security = "none"', "publishing_ms = 100"]
    lines += [
        f'groups.{json.dumps(group)}.nodes.{tag} = "nsu={_NAMESPACE};s={tag}"'
        for tag, (group, *_) in TAGS[MACHINE].items()
    ]
    return "\n".join(lines)


async def _landed(folder: Path, collector: asyncio.subprocess.Process, count: int) -> list[bytes]:
    """Wait until the collector has landed this many samples, and return all its records."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while collector.returncode is None and time.monotonic() < deadline:
        files = sorted(folder.glob("lake/landing/*.jsonl"))
        records = [record for file in files for record in file.read_bytes().splitlines()]
        batches = map(wire.parse, records)
        if sum(len(b.tag) for b in batches if isinstance(b, wire.SamplesBatch)) >= count:
            return records
        await asyncio.sleep(0.1)
    said = (folder / "log").read_text(errors="replace")[-600:].strip()
    raise SetupError(
        f"The collector did not get the demo's samples from 127.0.0.1. It said: {said}"
    )
