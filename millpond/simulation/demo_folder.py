"""The demo's folder. A second run replaces what the first made, and never anything else."""

import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from millpond.core.config import Config, load
from millpond.core.errors import InputError
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables import all_tables

CONFIG = "millpond.toml"
_RECEIPT = ".millpond-demo.json"
_RESULTS = (
    "lake",
    "drop",
    "report.html",
    "forecast.html",
    "causes.csv",
    "recall.csv",
    "affected_*.csv",
)


def prepare(folder: Path) -> Config:
    """Clear away an earlier demo's lake and results, and write the config."""
    config, receipt = folder / CONFIG, folder / _RECEIPT
    results = [path for pattern in _RESULTS for path in folder.glob(pattern)]
    if problem := _why_not_ours(folder, results):
        raise InputError(
            f"{problem}, so the demo won't replace it. Choose another folder with --out."
        )
    text = Path(__file__).with_name("demo.toml").read_bytes()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        receipt.write_text(json.dumps({"config": _digest(text)}))
        config.write_bytes(text)
        for path in results:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    except OSError as error:
        raise InputError(
            f"The demo can't write in {folder}: {error.strerror}. Choose another with --out."
        ) from None
    return load(config)


def seal(folder: Path, config: Config) -> None:
    """Note what was dropped and loaded, so that a later run can tell if a user has added more."""
    receipt = _read_receipt(folder) | {"bronze": _bronze_rows(config), "drop": _dropped(folder)}
    (folder / _RECEIPT).write_text(json.dumps(receipt))


def _why_not_ours(folder: Path, results: list[Path]) -> str | None:
    config = folder / CONFIG
    if not (receipt := _read_receipt(folder)):
        taken = [path for path in (config, *results) if path.exists()]
        return f"{taken[0]} was not made by the demo" if taken else None
    if config.exists() and _digest(config.read_bytes()) != receipt.get("config"):
        return f"{config} has been changed"
    if "bronze" not in receipt:  # That run was stopped before it had loaded its own data.
        return None
    if added := sorted(set(_dropped(folder)) - set(receipt["drop"])):
        return f"{folder / added[0]} was not made by the demo"
    lake = Config.model_validate({}, context={"folder": folder.absolute()})
    if Counter(_bronze_rows(lake)) - Counter(receipt["bronze"]):
        return f"{folder / 'lake'} holds data that the demo did not load"
    return None


def _read_receipt(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _RECEIPT).read_bytes()))
    except (OSError, ValueError):
        return {}


def _bronze_rows(config: Config) -> dict[str, int]:
    reader = LakeReader(config.lake)
    bronze = (table for table in all_tables().values() if table.layer == "bronze")
    return {table.name: len(reader.read(table, ["batch"])) for table in bronze}


def _dropped(folder: Path) -> list[str]:
    files = (path for path in folder.glob("drop/**/*") if path.is_file())
    return [path.relative_to(folder).as_posix() for path in files]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
