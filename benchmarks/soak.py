"""Twenty minutes of seeded faults, then an audit: `python -m benchmarks.soak [MINUTES [SEED]]`.

As root it keeps the spool and the lake on a small tmpfs, which it fills now and then.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.harness import record, usage
from millpond.pipelines.tables import all_tables
from tests.support.rig import Rig

SECONDS_BETWEEN_FAULTS = (30, 70)


@contextmanager
def small_disk(folder: Path) -> Iterator[bool]:
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", folder]
    is_mounted = subprocess.run(mount, check=False).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def keep_sending(rig: Rig, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        rig.publish()
        time.sleep(1)


def strike(rig: Rig, fault: str, seconds: float) -> None:
    match fault:
        case "network cut":
            rig.network.cut()
            keep_sending(rig, seconds)
            rig.network.mend()
        case "Kafka outage":
            rig.kafka.stop()
            keep_sending(rig, seconds)
            rig.kafka.start()
        case "server restart":
            rig.server.stop()
            rig.server.start().resume()
        case "full disk":
            ballast = rig.folder / "ballast"
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
            keep_sending(rig, seconds)
            ballast.unlink()
        case _:
            rig.kill(fault.removeprefix("kill "))
            keep_sending(rig, seconds / 3)


def gauges(rig: Rig) -> dict[str, int]:
    processes = {"collect": rig.collector.process, **rig.followers}
    places = {"spool": "collector", "scratch": "lake/scratch", "all lake": "lake"}
    found = {f"{name} MB": usage(process.pid)[0] // 2**20 for name, process in processes.items()}
    for name, place in places.items():
        found[f"{name} files"] = sum(len(files) for _, _, files in os.walk(rig.folder / place))
    tables = filter(None, map(rig.reader.open, all_tables().values()))
    live = [len(table.file_uris()) for table in tables]
    return found | {"live files": sum(live), "most in one table": max(live, default=0)}


def main(scratch: Path, minutes: float = 20, seed: float = 0) -> None:
    chance, struck, deck = random.Random(seed), Counter(), []
    faults = ["network cut", "Kafka outage", "server restart"]
    faults += [f"kill {name}" for name in ("collect", "ingest", "refine")]
    with small_disk(scratch / "plant") as can_fill, Rig(scratch, scratch / "plant", 200, 2) as rig:
        faults += ["full disk"] * can_fill
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < minutes * 60:
            keep_sending(rig, chance.uniform(*SECONDS_BETWEEN_FAULTS))
            deck = deck or chance.sample(faults, len(faults))
            print(f"{elapsed:4.0f} s {gauges(rig)}, then {deck[-1]}", flush=True)
            struck[deck[-1]] += 1
            strike(rig, deck.pop(), chance.uniform(3, 20))
            rig.revive()
        rig.finish()
        fates = rig.audit()
    print(dict(struck))
    for fate, count in fates.items():
        record(f"Soak: {fate}", count, "samples and messages")
    if fates["lost"] or fates["doubled"]:
        sys.exit("The audit failed.")


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder), *map(float, sys.argv[1:]))
