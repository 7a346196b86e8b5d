"""The files that the plant's other machines drop: a press's log, weld runs and pictures."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from millpond.simulation.files import as_csv, die_pictures, press_table, run_file

_PRESS_DAYS, _RUNS, _PICTURES = 3, 6, 40
_STROKES_A_SHIFT = 480


def write_files(drop: Path, cycle_starts_us: Sequence[int], zone: ZoneInfo, seed: int) -> None:
    """Fill `press`, `runs` and `images` under `drop`, for the last days of these cycles.

    The press's force drifts out of tolerance on the last day, and one picture of the open die
    shows metal left in it.
    """
    starts = [
        datetime.fromtimestamp(time_us // 10**6, zone).replace(tzinfo=None)
        for time_us in cycle_starts_us[-_PICTURES:]
    ]
    morning, files = starts[-1].replace(hour=6, minute=0, second=0), {}
    for ago in range(_PRESS_DAYS):
        day = morning - timedelta(days=ago)
        drift = 0 if ago else 8
        shift = press_table(day, _STROKES_A_SHIFT, seconds=60, drift=drift, seed=seed + ago)
        files[f"press/{day:%Y%m%d}.csv"] = as_csv(shift)
    for number in range(_RUNS):
        start = morning + timedelta(minutes=25 * number)
        files[f"runs/{start:%Y%m%d_%H%M%S}.csv"] = run_file(start, seed=seed + number)
    pictures = die_pictures(_PICTURES, {_PICTURES - 3}, seed=seed)
    for start, picture in zip(starts, pictures, strict=True):
        files[f"images/{start + timedelta(seconds=42):%Y%m%d_%H%M%S}.jpg"] = picture
    for name, content in files.items():
        (drop / name).parent.mkdir(parents=True, exist_ok=True)
        (drop / name).write_bytes(content)
