"""One row of silver.interruptions for each stop, however many rows and files repeat it."""

from collections import defaultdict
from hashlib import blake2b
from typing import Any

import pyarrow as pa

from millpond.pipelines.lookup import rows_of

type Rank = tuple[Any, ...]

_DETAILS = ("location", "category", "cause_number", "description", "planned", "end_time")


class Interruptions:
    """Collects what files say about each stop. A row with an end, then a newer file, prevails."""

    def __init__(self) -> None:
        self._claims: defaultdict[tuple[Any, ...], list[tuple[Rank, dict[str, Any]]]]
        self._claims = defaultdict(list)
        self._bare_orders: dict[tuple[str, Rank, str], dict[str, Any]] = {}
        self._orders_of_stops: set[tuple[str, Rank, str]] = set()

    def add(self, asset: str, rank: Rank, stops: dict[str, pa.Array]) -> None:
        keys = [name for name in stops if name != "time"]
        distinct = pa.table(stops).group_by(keys, use_threads=False).aggregate([("time", "min")])
        for stop in rows_of(distinct):
            if stop["start_time"] is not None:
                self._claim(asset, (*rank, stop["time_min"]), stop)
                self._orders_of_stops.add((asset, rank, stop["order_number"]))
                continue
            order = self._bare_orders.setdefault((asset, rank, stop["order_number"]), stop)
            order["time_min"] = min(order["time_min"], stop["time_min"])

    def rows(self) -> list[dict[str, Any]]:
        for key, order in self._bare_orders.items():
            if key not in self._orders_of_stops:
                asset, rank, _ = key
                self._claim(asset, (*rank, 0), order | {"start_time": order["time_min"]})
        return [_merged(identity, claims) for identity, claims in self._claims.items()]

    def _claim(self, asset: str, rank: Rank, stop: dict[str, Any]) -> None:
        cause = stop["cause_number"] or stop["description"]
        identity = (asset, stop["start_time"], stop["location"], stop["category"], cause)
        self._claims[identity].append(((stop["end_time"] is not None, *rank), stop))


def _merged(identity: tuple[Any, ...], claims: list[tuple[Rank, dict[str, Any]]]) -> dict[str, Any]:
    stops = [stop for _, stop in sorted(claims, key=lambda claim: claim[0], reverse=True)]
    row = {
        name: next((stop[name] for stop in stops if stop[name] is not None), None)
        for name in _DETAILS
    }
    for name in ("order_type", "order_number"):
        row[name] = ", ".join(sorted({stop[name] for stop in stops} - {None})) or None
    asset, start, *_ = identity
    return row | {
        "interruption_id": blake2b(repr(identity).encode(), digest_size=12).hexdigest(),
        "asset": asset,
        "start_time": start,
        "duration_seconds": None if row["end_time"] is None else (row["end_time"] - start) / 1e6,
    }
