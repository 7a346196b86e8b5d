"""Input past a stated limit is refused, in a child process that has little memory and CPU time."""

import gzip
import io
import json
import resource
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xlsxwriter

from millpond import forecasting, rca
from millpond.core.config import load
from millpond.core.errors import MillpondError
from millpond.core.tables import read_table
from millpond.ingestion import unpack, wire
from millpond.pipelines.files.message_files import read_messages
from millpond.pipelines.files.pictures import read_picture
from millpond.pipelines.files.runs import read_run
from millpond.pipelines.message_readings import read_message
from tests.support.files import source
from tests.support.machine import ROOT

# Beyond what the imports took. The CPU time only ends a run that would go on and on.
MEMORY_BYTES, CPU_SECONDS = 1 << 30, 20
MONTHS = np.arange("2020-01", "2023-01", dtype="datetime64[M]").astype("datetime64[D]")


def packed(head, megabyte, megabytes):
    """Return a small gzip file that holds a great deal."""
    return gzip.compress(head) + gzip.compress(megabyte * (2**20 // len(megabyte))) * megabytes


def table_file(name, content):
    Path(name).write_bytes(content)
    read_table(name)


def config(text):
    Path("millpond.toml").write_text(text)
    load("millpond.toml")


def derived(*lines):
    folder = '[[folders]]\npath = "in"\nformat = "press"\nasset = "a"\n[folders.derived]'
    config("\n".join([folder, *lines]))


def run_file(content):
    list(read_run(source(content, "run", "a.csv.gz", variables={"CMT": ["current"]})))


def message_file(content):
    (refusal,) = read_messages(io.BytesIO(content), "a.json.gz", "utf-8")
    raise ValueError(refusal.reason)


def batch(**changes):
    stream = wire.Stream(wire.describe("plc", "opc.tcp://plc", "a"))
    (record,) = stream.samples(None, 0, ["a"], [None], {"tag": [0]})
    unpack.read_samples([json.dumps(json.loads(record) | changes).encode()])


def forecast(dates=MONTHS, keys=(), **options):
    columns = {"date": dates, "value": np.ones(len(dates))} | dict(keys)
    forecasting.forecast(
        pa.table(columns), **{"time": "date", "value": "value", "horizon": 1} | options
    )


def sparse_sheet():
    workbook = xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True})
    sheet = workbook.add_worksheet()
    sheet.write_row(0, 0, ["a", "b"])
    sheet.write_row(1, 0, [1, 2])
    sheet.write(1_048_575, 16_383, "stray")
    workbook.close()
    return file.getvalue()


def huge_picture():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    head = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(head) + chunk(b"IDAT" + zlib.compress(bytes(10**6)))


def many_names():
    names = [[(f"n{part}_{i}", 1.0) for i in range(300)] for part in range(100)]
    visits = {
        "part_id": [str(part) for part in range(100)],
        "station": ["eol"] * 100,
        "time": pa.array(range(100), pa.timestamp("us", "UTC")),
        "numbers": pa.array(names, pa.map_(pa.string(), pa.float64())),
        "labels": pa.array(
            [[("result", "OK")], [("result", "NOK")]] * 50, pa.map_(pa.string(), pa.string())
        ),
    }
    rca.analyze(pa.table(visits), target="eol.result", fail="NOK")


# The words that the refusal must hold, and what provokes it.
CASES = {
    "500 characters": lambda: derived(f'x = "{"(" * 100_000}"'),
    "500 terms": lambda: derived(*(f'x{i + 1} = "x{i} * x{i}"' for i in range(100))),
    "can't be read as TOML": lambda: config("a = " + "[" * 100_000),
    "at most 200": lambda: config(
        '[[contextualisers]]\nasset = "a"\n' + '[[contextualisers.steps]]\ntag = "t"\n' * 5000
    ),
    "tag.0": lambda: batch(tag=["x"] * 3_000_000),
    "too long for so many samples": lambda: batch(names=["x" * 10**6], tag=[0] * 10**6),
    "recursion limit": lambda: read_message("ia/a/b/c/count", b'{"a":' * 10**6, 0),
    "too long for a run": lambda: run_file(packed(b"1;CMT;2027-01-04 10:15:00\n", b"0;1\n", 4000)),
    "Write JSON Lines": lambda: message_file(packed(b"[\n", b" ", 4000)),
    "over 256 MB": lambda: message_file(packed(b"[", b"{},", 4000)),
    "megapixels": lambda: read_picture(source(huge_picture(), "images", "a.png")),
    "8 MB": lambda: table_file("a.csv.gz", packed(b"a,b\n1,2\n", b"x", 4000)),
    "100,000 columns": lambda: table_file("a.csv", b"a," * 200_000 + b"\n" + b"1," * 200_000),
    "cells": lambda: table_file("a.xlsx", sparse_sheet()),
    "horizon": lambda: forecast(horizon=10**9),
    "40,000 periods": lambda: forecast(
        np.append(np.arange(-60_000, -59_000), np.arange(1000)).astype("datetime64[D]")
    ),
    "512 levels": lambda: forecast(hierarchy="*".join(f"k{i}" for i in range(100_000))),
    "1,000,000,000 values": lambda: forecast(
        (np.arange(10**5) % 30_000 - 10_000).astype("datetime64[D]"),
        {"sku": np.arange(10**5)},
        hierarchy="sku",
    ),
    "200,000": lambda: forecast(
        overrides=pa.table({"date": MONTHS[-1:].repeat(300_000), "value": np.ones(300_000)})
    ),
    "20,000 names": many_names,
}


def provoke():
    """Print each case's refusal, as a line of JSON."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY_BYTES,) * 2)
    for words in sys.argv[1:]:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            CASES[words]()
        except (MillpondError, ValueError) as error:
            print(json.dumps([words, str(error)[:1000]]), flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_input_past_each_limit_is_refused_under_a_cap_on_memory(tmp_path, monkeypatch):
    # Arrow's own allocator, and each thread, would reserve address space that they never use.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    child = subprocess.run(
        [sys.executable, __file__, *CASES], cwd=tmp_path, capture_output=True, text=True
    )
    refusals = dict(map(json.loads, child.stdout.splitlines()))
    missed = {words: refusals.get(words) for words in CASES if words not in refusals.get(words, "")}
    assert (child.returncode, missed) == (0, {}), child.stderr


if __name__ == "__main__":
    provoke()
