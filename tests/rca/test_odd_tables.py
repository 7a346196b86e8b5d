import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond import rca


def odd_table(seed):
    """Columns of every awkward kind, and a result that may hang on any of them, even wholly."""
    random = np.random.default_rng(seed)
    parts = int(random.choice([40, 150, 700]))
    row, noise = np.arange(parts), lambda: random.standard_normal(parts)
    kinds = [
        noise,
        lambda: np.exp(30 * noise()) * random.choice([-1, 1]),
        lambda: noise().cumsum(),
        lambda: (noise() > 2) * noise(),
        lambda: random.integers(0, random.choice([2, 3, 9, 40]), parts) * 1.0,
        lambda: row // random.integers(2, parts) * 1.0,
        lambda: np.where(row == 3, np.inf, 1e15 + row % 3),
        lambda: np.ones(parts),
    ]
    columns, risk = {}, np.full(parts, random.choice([0.0, 0.1, 0.7]))
    for number in range(random.integers(1, 7)):
        values = kinds[random.integers(len(kinds))]()
        absent = random.random(parts) < random.choice([0, 0, 0.1, 0.97, 1])
        risk += random.choice([0, 0.3, 1]) * (values > np.sort(values)[parts * 4 // 5]) * ~absent
        station, kind = random.choice(["a.", "b.", "eol.", ""]), random.choice(["x", "lot", "tool"])
        name = f"{station}{kind}{number}"
        column = pa.array(values, mask=absent)
        columns[name] = column.cast(pa.string()) if random.random() < 0.3 else column
    failed = random.random(parts) < risk
    failed[random.permutation(parts)[:16]] = np.arange(16) % 2
    result = failed if random.random() < 0.7 else (3 * failed + noise()).round()
    return pa.table(
        columns | {"time": row.astype("datetime64[h]").astype("datetime64[s]"), "eol.y": result}
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_any_table_gives_findings_that_add_up(seed):
    table = odd_table(seed)
    findings = rca.analyze(table, "eol.y")

    assert findings.table()["rank"].to_pylist() == list(range(1, len(findings.ranked) + 1))
    assert findings.answer in findings.report().replace("&#39;", "'")
    for each in findings.ranked:
        total = each.parts * each.mean_in + (len(table) - each.parts) * each.mean_out
        assert total == pytest.approx(findings.failures or table["eol.y"].to_numpy().sum())
        assert 0 < each.p_value <= 1
    for each in findings.reported:
        assert len(each.affected) == each.parts
