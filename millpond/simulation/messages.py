"""Track-and-trace messages of a gearbox line, by the million, with a genealogy known on paper.

Gearbox n takes one second of the line's time, and 16 messages:

    storage   ingot lot I(n // 500) and screw lot S(n // 2000), a message each
    cast1/2   housing H(n), from the ingot lot
    mill      the housing on the carrier C(n % 200), a label that is reused
    assembly  gearbox G(n), from the carrier's part and the screw lot
    eol       gearbox G(n) again, with its result

A gearbox fails more often if its housing is of the ingot lot `BAD_INGOTS`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

START_MS = 1_780_000_000_000
TAKT_MS = 1000
MESSAGES_A_GEARBOX = 16
CARRIERS, GEARBOXES_A_SCREW_LOT, HOUSINGS_AN_INGOT_LOT = 200, 2000, 500
BAD_INGOTS = 3
_WORK_MS = 800  # A station's time on one part.
_ARRIVAL_MS = {"cast": 0, "mill": 60_000, "assembly": 120_000, "eol": 180_000}

type Numbers = NDArray[np.int64]


def label(series: str, number: int) -> str:
    return f"{series}{number:08d}"


def line_messages(first: int, count: int, seed: int = 0) -> pa.Table:
    """Return the `topic` and `payload` of all messages on `count` gearboxes from number `first`."""
    rng = np.random.default_rng([seed, first])
    n = np.arange(first, first + count)
    ingots, screws = n // HOUSINGS_AN_INGOT_LOT, n // GEARBOXES_A_SCREW_LOT
    housing, carrier, gearbox = _labels("H", n), _labels("C", n % CARRIERS), _labels("G", n)
    failed = rng.random(count) < np.where(ingots == BAD_INGOTS, 0.3, 0.02)
    cast = _Station(_join("cast", 1 + n % 2), housing, n, "cast")
    mill = _Station("mill", carrier, n, "mill")
    assembly = _Station("assembly", gearbox, n, "assembly")
    eol = _Station("eol", gearbox, n, "eol")

    def measured(mean: float, spread: float) -> NDArray[np.float64]:
        return rng.normal(mean, spread, count).round(3)

    messages = [
        _lots("I", "ingot", n, HOUSINGS_AN_INGOT_LOT),
        _lots("S", "screw", n, GEARBOXES_A_SCREW_LOT),
        cast.made("housing"),
        cast.took(_labels("I", ingots)),
        cast.tag("melt_temperature", measured(680, 4)),
        cast.tag("pressure", measured(900, 15)),
        mill.made("housing"),
        mill.took(housing),
        mill.tag("bore", measured(42, 0.01)),
        assembly.made("gearbox"),
        assembly.took(carrier),
        assembly.took(_labels("S", screws)),
        assembly.tag("torque", measured(12, 0.3)),
        assembly.tag("angle", measured(90, 3)),
        eol.made("gearbox", failed),
        eol.took(gearbox),
        eol.tag("noise", measured(60, 2)),
        eol.tag("result", pc.if_else(failed, '"NOK"', '"OK"'), "productTagString"),
    ]
    return pa.concat_tables(messages)


class _Station:
    """What one station says of a run of parts."""

    def __init__(self, asset: str | pa.Array, labels: pa.Array, n: Numbers, step: str) -> None:
        self._asset, self._labels = asset, labels
        self._begin = START_MS + n * TAKT_MS + _ARRIVAL_MS.get(step, -TAKT_MS)

    def made(self, product: str, scrap: ArrayLike = False) -> pa.Table:
        return self._messages(
            "uniqueProduct",
            *(
                '{"begin_timestamp_ms":',
                self._begin,
                ',"end_timestamp_ms":',
                self._begin + _WORK_MS,
            ),
            *(f',"product_id":"{product}","is_scrap":', np.broadcast_to(scrap, len(self._begin))),
            *(',"uniqueProductAlternativeID":"', self._labels, '"}'),
        )

    def took(self, parents: pa.Array) -> pa.Table:
        return self._messages(
            "addParentToChild",
            *('{"timestamp_ms":', self._begin + 100, ',"childAID":"', self._labels),
            *('","parentAID":"', parents, '"}'),
        )

    def tag(self, name: str, values: ArrayLike, kind: str = "productTag") -> pa.Table:
        return self._messages(
            kind,
            *('{"timestamp_ms":', self._begin + 500, ',"AID":"', self._labels),
            *(f'","name":"{name}","value":', values, "}"),
        )

    def _messages(self, kind: str, *pieces: object) -> pa.Table:
        asset = self._asset
        assets = pa.repeat(asset, len(self._begin)) if isinstance(asset, str) else asset
        topics = _join("ia/acme/aachen/", assets, f"/{kind}")
        return pa.table({"topic": topics, "payload": _join(*pieces).cast(pa.binary())})


def _lots(series: str, product: str, n: Numbers, size: int) -> pa.Table:
    opening = n[n % size == 0]
    return _Station("storage", _labels(series, opening // size), opening, "storage").made(product)


def _labels(series: str, numbers: Numbers) -> pa.Array:
    return _join(series, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 8, "0"))


def _join(*pieces: object) -> pa.Array:
    texts = (p if isinstance(p, str) else pa.array(p).cast(pa.string()) for p in pieces)
    return pc.binary_join_element_wise(*texts, "")
