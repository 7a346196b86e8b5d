"""Page and API latency on a large lake, for one client and for twenty at once."""

import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import httpx

from benchmarks.harness import FULL, record
from millpond.serving.pages.rendering import link
from tests.support.browser import serving
from tests.support.lakes import configure
from tests.support.served import LOT_SIZE, SITES, STATIONS, fill_lake, minute

# Twelve machines each make a part and 100 readings a minute.
MINUTES = 83_340 if FULL else 8_334
LOADS = 58 if FULL else 6  # A commit a day.
SIGNALS, RATE = 10, 10
CLIENTS = 20


def calls(seed: int) -> Iterator[tuple[str, str]]:
    """Yield one call of each kind, for a random machine, part and time."""
    dice = random.Random(seed)
    site, at = dice.choice(SITES), dice.randrange(MINUTES)
    town, asset = site.partition("/")[2], f"{site}/{dice.choice(STATIONS)}"
    part, lot = f"{town}-{at:07}", f"{town}-LOT{at // LOT_SIZE}"
    signal = {"asset": asset, "tag": f"signal_{dice.randrange(SIGNALS)}"}
    cycle = {"asset": f"{site}/hpdc1", "start": minute(at)}

    def last(**length: int) -> dict[str, object]:
        return {"start_": minute(at) - timedelta(**length), "end_": minute(at)}

    products = f"/api/v1/{asset}/uniqueProductsWithTags"
    yield from {
        "overview page": link("/", days=dice.choice([1, 7, 30])),
        "alerts page": link("/alerts", asset=site),
        "findings page": "/findings",
        "finding page": f"/findings/{town}",
        "search page": link("/parts", q=part[-6:]),
        "part page": f"/parts/{part}",
        "lot page": link(f"/parts/{lot}", direction="forward"),
        "cycles page": link("/cycles", asset=cycle["asset"], **last(days=1)),
        "cycle page": link("/cycle", **cycle),
        "signal page, an hour": link("/signals", **signal, **last(hours=1)),
        "signal page, a week": link("/signals", **signal, **last(days=7)),
        "forecast page": link("/forecasts", series=f"plant={town}"),
        "assets": "/api/v1/assets",
        "health": "/api/v1/health",
        "alerts": "/api/v1/alerts",
        "parts": link("/api/v1/parts", asset=asset),
        "uniqueProductsWithTags, a shift": link(products, **last(hours=8)),
        "uniqueProductsWithTags, a day": link(products, **last(days=1)),
        "readings, a day": link("/api/v1/readings", **signal, **last(days=1)),
        "readings, all": link("/api/v1/readings", **signal, start_=minute(0)),
        "cycles": link("/api/v1/cycles", asset=cycle["asset"]),
        "matrices": link("/api/v1/cycles/matrices", **cycle),
        "trace": link("/api/v1/trace", part=part),
        "recall list": link("/api/v1/trace", part=lot, direction="forward", format="csv"),
    }.items()


def browse(address: str, seeds: range) -> list[tuple[str, float, bool]]:
    """Return each call's kind, its milliseconds, and whether it succeeded."""
    timings = []
    with httpx.Client(base_url=address, timeout=120) as client:
        for kind, url in (call for seed in seeds for call in calls(seed)):
            began = time.perf_counter()
            try:
                succeeded = client.get(url).is_success
            except httpx.HTTPError:
                succeeded = False
            timings.append((kind, 1000 * (time.perf_counter() - began), succeeded))
    return timings


def measure(config_file: Path) -> None:
    began = time.perf_counter()
    with serving(config_file) as address:
        httpx.get(address, timeout=120).raise_for_status()
        record("serve: from start to first page", time.perf_counter() - began, "s")
        alone = browse(address, range(15))
        with ThreadPoolExecutor(CLIENTS) as threads:
            began = time.perf_counter()
            each = threads.map(lambda n: browse(address, range(100 + n, 101 + n)), range(CLIENTS))
            together = [timing for timings in each for timing in timings]
            seconds = time.perf_counter() - began

    by_kind = defaultdict(list)
    for kind, milliseconds, _ in alone:
        by_kind[kind].append(milliseconds)
    for kind, times in by_kind.items():
        print(f"  {kind:<34}median {statistics.median(times):5.0f} ms, worst {max(times):5.0f} ms")
    size = f"{12 * MINUTES:,} parts, {12 * SIGNALS * RATE * MINUTES:,} readings"
    for who, timings, goal in (("1 client", alone, "300"), (f"{CLIENTS} clients", together, "")):
        steps = statistics.quantiles([milliseconds for _, milliseconds, _ in timings], n=20)
        record(f"serve: median call, {who}, {size}", steps[9], "ms")
        record(f"serve: 95th percentile, {who}", steps[18], "ms", goal=goal)
        errors = sum(not succeeded for *_, succeeded in timings)
        record(f"serve: errors in {len(timings)} calls, {who}", errors, "errors", goal="0")
    record(f"serve: throughput, {CLIENTS} clients", len(together) / seconds, "calls/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill_lake(configure(Path(folder)), MINUTES, loads=LOADS, signals=SIGNALS, rate=RATE)
        measure(Path(folder, "millpond.toml"))
