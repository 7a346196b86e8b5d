"""A seeded ledger of monthly sales, for examples, tests and benchmarks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

HIERARCHY = "division/product * region"
_REGIONS = ("North", "South", "East", "West")
_DIVISIONS = ("Castings", "Drives", "Pumps", "Valves", "Sensors", "Service")
_SERIES_AT_ONCE = 20_000


def sales(
    products: int = 24, regions: int = 4, months: int = 60, seed: int = 0, end: str = "2026-12"
) -> pa.Table:
    """Return `division, product, region, date, revenue`, for products × regions series."""
    return pa.concat_tables(sales_in_parts(products, regions, months, seed, end))


def sales_in_parts(
    products: int, regions: int, months: int, seed: int = 0, end: str = "2026-12"
) -> Iterator[pa.Table]:
    """Yield the same ledger a few products at a time.

    Sizes span four orders of magnitude. A division shares a season, a region shares its shocks,
    and a product has a trend. One product in ten is launched late, one in twenty is withdrawn,
    and one series in ten is intermittent.
    """
    random = np.random.default_rng(seed)
    dates = (np.datetime64(end) + np.arange(1 - months, 1)).astype("M8[D]")
    time = np.arange(months)
    seasons = random.normal(0, 0.12, (len(_DIVISIONS), 12))[:, time % 12]
    economy = random.normal(0, 0.01, (regions, months)).cumsum(axis=1)
    economy += random.normal(0, 0.5, (regions, 1))
    region_names = pa.array([*_REGIONS, *(f"Region {n + 1}" for n in range(4, regions))])
    for first in range(0, products, step := max(_SERIES_AT_ONCE // regions, 1)):
        numbers = np.arange(first, min(first + step, products))
        shape, each = (len(numbers), regions, months), (len(numbers), 1, 1)
        divisions = numbers % len(_DIVISIONS)
        logs = random.normal(9, 1.2, each) + random.normal(0.003, 0.005, each) * time
        logs += random.normal(0, 0.02, (len(numbers), 1, months)).cumsum(axis=2)
        noise = random.standard_normal(shape) * random.uniform(0.04, 0.25, (*shape[:2], 1))
        revenue = np.exp(logs + seasons[divisions, None] + economy + noise).round(2)
        revenue *= (random.random((*shape[:2], 1)) > 0.1) | (random.random(shape) < 0.35)
        launch = random.integers(0, months, each) * (random.random(each) < 0.1)
        withdrawal = np.where(random.random(each) < 0.05, months * 2 // 3, months)
        product, region, month = np.nonzero(
            np.broadcast_to((time >= launch) & (time < withdrawal), shape)
        )
        yield pa.table(
            {
                "division": pa.array(_DIVISIONS).take(divisions[product]),
                "product": pa.array([f"P{number + 1:04}" for number in numbers]).take(product),
                "region": region_names.take(region),
                "date": dates[month],
                "revenue": revenue[product, region, month],
            }
        )
