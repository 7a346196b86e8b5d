"""How the command and the Python call grow on awkward tables: small, usual, and ten times that.

python -m benchmarks.rca_shapes [--full] [WORD]

Without --full, the call runs at the first two sizes, and the command at the first. WORD picks the
cases with it in their name. Each figure stands beside the size before it, scaled up, so a ratio
under 1 is work that grows faster than the table.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import FULL, record, timed
from benchmarks.rca_line import CAUSE, TARGET, Line
from millpond import rca
from millpond.core.tables import write_table


@dataclass(frozen=True)
class Case:
    """`table` makes one of a size, in which the planted cause must come first."""

    name: str
    unit: str
    sizes: tuple[int, int, int]
    table: Callable[[int], pa.Table]
    formats: tuple[str, ...] = ("parquet",)


def wide_line(parts: int) -> Line:
    return Line(parts, 100, 150, effect=0.9)


def many_targets(count: int) -> pa.Table:
    table, random = Line(5_000, 5, 20, effect=0.3).wide(), np.random.default_rng(0)
    for number in range(1, count):
        sensor = table[f"s{number % 5}.sensor_{number % 9 + 1}"].to_numpy()
        failed = random.random(len(table)) < 0.02 + 0.3 * (sensor > 101.5)
        table = table.append_column(f"eol.result_{number}", [np.where(failed, "NOK", "OK")])
    return table


def many_levels(parts: int) -> pa.Table:
    """Labels with a level for every 2 to 50 parts, half of them in runs."""
    table, random = Line(parts, 5, 10, effect=0.3).wide(), np.random.default_rng(0)
    for each in (2, 5, 10, 20, 50):
        mixed, runs = random.integers(0, parts // each, parts), np.arange(parts) // each
        for name, codes in ((f"s0.carrier_{each}", mixed), (f"s0.tray_{each}", runs)):
            table = table.add_column(2, name, [np.char.add("L", codes.astype(str))])
    return table


def hot_lot(parts: int) -> pa.Table:
    """One melt, which has visits of its own, goes into nine parts in ten."""
    visits = Line(parts, 5, 10, effect=0.3).visits()
    number = pc.utf8_slice_codeunits(visits["part_id"], 1).cast(pa.int64()).to_numpy()
    joins = pc.equal(visits["station"], "s0").to_numpy()
    melts = np.char.add("MELT", np.where(number % 10, 0, number // 500)[joins].astype(str))
    parents = pa.ListArray.from_arrays(np.append(0, joins.cumsum()), melts)
    visits = visits.set_column(visits.column_names.index("parents"), "parents", parents)
    own = visits[:20].set_column(0, "part_id", [["MELT0"] * 20])
    own = own.set_column(1, "station", [[f"furnace{n % 5}" for n in range(20)]])
    return pa.concat_tables([visits, own])


BOTH = ("parquet", "csv")
CASES = (
    Case("wide line, wide", "parts", (200, 500, 5_000), lambda n: wide_line(n).wide(), BOTH),
    Case("wide line, visits", "parts", (200, 300, 3_000), lambda n: wide_line(n).visits()),
    Case("wide line, long", "parts", (160, 200, 2_000), lambda n: wide_line(n).long(), BOTH),
    Case("many targets", "targets", (2, 20, 200), many_targets),
    Case("many levels", "parts", (2_000, 50_000, 500_000), many_levels),
    Case("one hot lot", "parts", (2_000, 50_000, 500_000), hot_lot),
)


def targets_of(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(TARGET)] or [TARGET]


def call(table: pa.Table) -> float:
    with timed() as elapsed:
        first = rca.analyze_many(table, targets_of(table), fail="NOK")[0].ranked[0]
    assert first.feature == CAUSE, first.rule
    return elapsed.cpu


def command(table: pa.Table, form: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_table(table, source := Path(folder, f"parts.{form}"))
        options = [word for name in targets_of(table) for word in ("--target", name)]
        options += ["--fail", "NOK", "--engine", "local", "--out", folder]
        with timed() as elapsed:
            words = [sys.executable, "-m", "millpond", "rca", source, *options]
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        causes = min(Path(folder).rglob("causes.csv")).read_text()
    assert f",{CAUSE}," in causes.splitlines()[1]
    return elapsed.cpu


def report(case: Case, how: str, seconds: Sequence[float]) -> None:
    sizes = case.sizes[: len(seconds)]
    print(f"  {how}: " + ", ".join(f"{n:,}: {s:.2f}" for n, s in zip(sizes, seconds, strict=True)))
    what = f"RCA, {case.name}, {sizes[-1]:,} {case.unit}: {how}"
    if len(seconds) == 1:
        record(what, seconds[0], "CPU s")
    else:
        scaled = seconds[-2] * sizes[-1] / sizes[-2]
        record(what, seconds[-1], "CPU s", f"{sizes[-2]:,} {case.unit}, scaled up", scaled)


def main() -> None:
    word = next((each for each in sys.argv[1:] if each != "--full"), "")
    call(many_targets(1))  # Imports are left out of the call's time.
    for case in (case for case in CASES if word in case.name):
        seconds: dict[str, list[float]] = {}
        for size in case.sizes[: 3 if FULL else 2]:
            table = case.table(size)
            seconds.setdefault("the call", []).append(call(table))
            for form in case.formats if FULL or size == case.sizes[0] else ():
                seconds.setdefault(f"the command, {form}", []).append(command(table, form))
        for how, each in seconds.items():
            report(case, how, each)


if __name__ == "__main__":
    main()
