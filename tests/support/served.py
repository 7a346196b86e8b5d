"""Silver and gold of a made-up plant, written with no JVM, for the server's tests and benchmarks.

Each site casts a housing a minute, mills it, assembles it with seals from a lot, and tests it.
"""

import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import duckdb
import httpx
import pyarrow as pa
import uvicorn
from deltalake import DeltaTable, write_deltalake

from millpond.pipelines.storage import Storage
from millpond.pipelines.tables import find_table
from millpond.serving.app import create_app

START = datetime(2026, 6, 1, tzinfo=UTC)
SITES = ("acme/aachen", "acme/lyon", "globex/oslo")
STATIONS = ("hpdc1", "mill", "assembly", "eol")
LOT_SIZE = 500


def minute(count):
    return START + timedelta(minutes=count)


def write(config, name, rows, mode="append"):
    """Commit rows, as dicts or in Arrow, to a table. An absent column is null."""
    table = find_table(name)
    if isinstance(rows, list):
        rows = pa.Table.from_pylist(rows, table.arrow_schema)
    columns = [
        rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows), field.type)
        for field in table.arrow_schema
    ]
    storage = Storage(config.lake)
    write_deltalake(
        storage.table_url(table).replace("s3a:", "s3:"),
        pa.table(columns, table.names).cast(table.arrow_schema),
        mode=mode,
        storage_options=storage.delta_options(),
    )


def delta(config, name):
    return DeltaTable(Storage(config.lake).table_url(find_table(name)))


_MACROS = f"""
    SET TimeZone = 'UTC';
    CREATE MACRO second_of(s) AS TIMESTAMPTZ '{START}' + to_microseconds((s * 1e6)::BIGINT);
    CREATE MACRO noise(x) AS (hash(x) % 1000 + hash(x, 1) % 1000 + hash(x, 2) % 1000) / 500 - 3;
    CREATE MACRO uid_of(asset, aid, s) AS
        printf('%011x', epoch_ms(second_of(s))) || md5(asset || aid)[:21];
    CREATE MACRO town(site) AS split_part(site, '/', 2);
    CREATE MACRO lot_of(site, i) AS town(site) || '-LOT' || i // {LOT_SIZE};
    CREATE MACRO speed(k) AS 0.3 + 3.7 / (1 + exp((50 - k) / 2)) / (1 + exp((k - 75) / 1.5));
    CREATE TABLE sites AS SELECT unnest({list(SITES)}) AS site;
    CREATE TABLE stations AS SELECT unnest({list(STATIONS)}) AS station, unnest(range(4)) AS step;
"""
_STATES = """
    CREATE OR REPLACE TABLE states AS
    SELECT site, i, step, site || '/' || station AS asset, printf('%s-%07d', town(site), i) AS aid,
        i * 60 + step * 300 AS s, uid_of(asset, aid, s) AS uid
    FROM range({first}, {last}) AS t(i), sites, stations ORDER BY uid;
    CREATE OR REPLACE TABLE lots AS
    SELECT site, site || '/storage' AS asset, lot_of(site, i) AS aid, i * 60 - 1 AS s,
        uid_of(asset, aid, s) AS uid
    FROM range({first}, {last}) AS t(i), sites WHERE i % {lot} = 0;
"""
_BY_LOAD = {
    "silver.parts": """
        SELECT uid, aid, asset, if(step < 2, 'housing', 'pump') AS product, aid AS part_id,
            second_of(s) AS begin_time, second_of(s + 50) AS end_time,
            step = 3 AND i % 20 = 7 AS is_scrap FROM states
        UNION ALL SELECT uid, aid, asset, 'seal', aid, second_of(s), NULL, false FROM lots""",
    "silver.part_links": """
        SELECT c.uid AS child_uid, p.uid AS parent_uid, c.aid AS child_aid, p.aid AS parent_aid,
            c.asset, second_of(c.s) AS time
        FROM states c JOIN states p ON c.aid = p.aid AND c.step = p.step + 1
        UNION ALL SELECT uid,
            uid_of(site || '/storage', lot_of(site, i), (i - i % {lot}) * 60 - 1),
            aid, lot_of(site, i), asset, second_of(s) FROM states WHERE step = 2 ORDER BY 1""",
    "silver.part_tags": """
        SELECT uid, aid, asset, second_of(s + k) AS time, k AS row_id,
            ['temperature', 'force', 'torque', 'duration', 'operator'][k + 1] AS name,
            if(k < 4, round(100 / (k + 1) + noise(uid || k), 2), NULL) AS number,
            if(k = 4, town(site) || ' shift ' || i // 480 % 3, NULL) AS text
        FROM states, range(5) AS t(k) ORDER BY uid""",
    "silver.cycles": """
        SELECT asset, second_of(s) AS start_time, second_of(s + 60) AS end_time, i AS counter,
            'die 7' AS die, true AS complete, aid AS part_aid, uid AS part_uid, [uid] AS part_uids,
            [{{name: 'shot', start_time: second_of(s + 5), end_time: second_of(s + 8)}}] AS phases,
            MAP {{'shot_peak_pressure': 600 + noise(uid)}} AS features,
            if(i % 20 = 7, 4, 1) + noise(uid) / 10 AS distance
        FROM states WHERE step = 0""",
    "silver.cycle_matrices": """
        SELECT asset, second_of(s) AS start_time, second_of(s + 60) AS end_time, 'die 7' AS die,
            true AS complete, [k / 50 FOR k IN range(100)] AS shot_time,
            [k * 6.0 FOR k IN range(100)] AS shot_path,
            [round(speed(k) - if(i % 20 = 7 AND k BETWEEN 58 AND 64, 0.8, 0)
                + hash(i, k) % 100 / 1000, 3) FOR k IN range(100)] AS shot_velocity,
            [round(600 / (1 + exp(78 - k)) + hash(k, i) % 100 / 20, 2) FOR k IN range(100)]
                AS shot_pressure,
            ['signal_0'] AS signals, [[k * 1.0 FOR k IN range(20)]] AS grid
        FROM states WHERE step = 0""",
    "silver.readings": """
        SELECT site || '/' || station AS asset, 'signal_' || k AS tag, 'bar' AS unit, 0 AS status,
            second_of(n * 60 / {rate}) AS time, hash(site, step, k, n) >> 1 AS reading_id,
            round(50 + 10 * k + noise(reading_id), 3) AS number
        FROM sites, stations, range({signals}) AS a(k),
            range({first} * {rate}, {last} * {rate}) AS b(n)
        ORDER BY asset, tag, n""",
}
_AT_THE_END = {
    "silver.signals": """
        SELECT site || '/' || station AS asset, 'signal_' || k AS tag, 'bar' AS unit
        FROM sites, stations, range({signals}) AS t(k)""",
    "gold.fingerprints": """
        SELECT site || '/hpdc1' AS asset, 'die 7' AS die, 'velocity' AS channel, 50 AS cycles,
            [k / 50 FOR k IN range(100)] AS seconds, [speed(k) + 0.05 FOR k IN range(100)] AS usual,
            [v - 0.15 FOR v IN usual] AS lower, [v + 0.15 FOR v IN usual] AS upper FROM sites""",
    "gold.station_counts": """
        SELECT second_of(i * 60)::DATE AS day, station, site || '/' || station AS asset,
            count(*) AS total, count(*) FILTER (step = 3 AND i % 20 = 7) AS scrap,
            total - scrap AS good
        FROM range({last}) AS t(i), sites, stations GROUP BY ALL""",
    "gold.causes": """
        SELECT town(site) AS finding_id, town(site) || '.result' AS target, 'NOK' AS fail,
            1 AS rank, 'supported' AS verdict, 'hpdc1.shot_distance' AS feature,
            'hpdc1' AS station,
            'hpdc1.shot_distance above 2.5' AS rule, {last} // 20 AS parts, 0.9 AS fail_rate_in,
            0.01 AS fail_rate_out, {last} / 22 AS excess_failures, 1e-9 AS p_value,
            'oslo.twin' AS twins, site || '/eol' AS asset, site || '/hpdc1' AS cause_asset,
            second_of({last} * 60) AS first_found, first_found AS analysis_time,
            'reports/rca.html' AS report FROM sites""",
    "gold.cause_parts": """
        SELECT town(site) AS finding_id, printf('%s-%07d', town(site), i) AS aid, aid AS part_id,
            site || '/eol' AS asset, uid_of(asset, aid, i * 60 + 900) AS uid,
            second_of(i * 60 + 900) AS time, true AS failed
        FROM range(7, {last}, 20) AS t(i), sites""",
    "gold.forecasts": """
        WITH bottom AS (
            SELECT town(site) AS plant, product, step,
                900 + hash(site, product) % 500 + 20 * step AS y
            FROM sites, (VALUES ('pump'), ('valve')) AS p(product), range(1, 7) AS t(step))
        SELECT 'revenue' AS name, 1 AS version, second_of(0) AS run_time, step,
            map_from_entries([e FOR e IN [('plant', plant), ('product', product)] IF e[2] NOT NULL])
                AS keys,
            coalesce(nullif(array_to_string(map_keys(keys), '/'), ''), 'total') AS level,
            coalesce(nullif(concat_ws('/', 'plant=' || plant, 'product=' || product), ''), 'total')
                AS series,
            (DATE '2026-06-01' + to_months(step::INT))::DATE AS period, 'monthly' AS frequency,
            y AS forecast, y * 0.9 AS lower, y * 1.1 AS upper, 80 AS coverage, 'theta' AS model,
            'ok' AS status
        FROM (SELECT plant, product, step, sum(y)::DOUBLE AS y FROM bottom
              GROUP BY step, CUBE (plant, product))""",
    "gold.alerts": """
        SELECT town(site) AS alert_id, 'finding' AS kind, site || '/eol' AS asset,
            town(site) AS finding_id, second_of({last} * 60) AS start_time, start_time AS end_time,
            'Parts fail at ' || town(site) || ' where hpdc1.shot_distance is above 2.5' AS message,
            NULL AS tag FROM sites
        UNION ALL SELECT town(site) || i, 'out_of_tolerance', site || '/mill', NULL,
            second_of(i * 60), second_of(i * 60 + 30), 'signal_0 rose to 53 bar', 'signal_0'
        FROM range(3, {last}, 100) AS t(i), sites""",
    "gold.machine_kpis": """
        SELECT DISTINCT site || '/hpdc1' AS asset, second_of(i * 60)::DATE AS day, 'all' AS shift,
            day::TIMESTAMPTZ AS start_time, 86400 AS scheduled_seconds, 0.8 AS oee,
            1800 AS planned_downtime_seconds, 900 AS unplanned_downtime_seconds
        FROM range({last}) AS t(i), sites""",
    "gold.downtime_causes": """
        SELECT DISTINCT site || '/hpdc1' AS asset, second_of(i * 60)::DATE AS day, 'all' AS shift,
            day::TIMESTAMPTZ AS start_time, false AS planned, 1 AS rank,
            'Die stuck in ' || town(site) AS description, 900 AS downtime_seconds
        FROM range({last}) AS t(i), sites""",
    "gold.forecast_history": """
        SELECT 'revenue' AS name, 'total' AS series, 6500 + hash(k) % 300 AS actual,
            (DATE '2026-06-01' - to_months(k::INT))::DATE AS period FROM range(24) AS t(k)""",
    "gold.pipeline_health": """
        SELECT town(site) || ' broker' AS source, second_of(s) AS window_start, 10 AS messages,
            100 AS samples, 0.5 AS latency_seconds, 0.1 AS latency_min, 0.9 AS latency_max,
            1 AS order, 0 AS gaps, 0 AS rejects, 0 AS unknown, window_start AS last_time
        FROM range(0, {last} * 60, 10) AS t(s), sites""",
}


def fill_lake(config, minutes, *, loads=1, signals=2, rate=6):
    """Write this many minutes of production. Each station has signals of `rate` a minute."""
    database = duckdb.connect()
    database.execute(_MACROS)
    for load in range(loads):
        sizes = {"first": minutes * load // loads, "last": minutes * (load + 1) // loads}
        sizes |= {"lot": LOT_SIZE, "signals": signals, "rate": rate}
        database.execute(_STATES.format(**sizes))
        for name, sql in (_BY_LOAD | (_AT_THE_END if load == loads - 1 else {})).items():
            write(config, name, database.sql(sql.format(**sizes)).to_arrow_table())
    Storage(config.lake).write("reports/rca.html", b"<h1>aachen, lyon and oslo</h1>")


@contextmanager
def client(config, **options):
    """Serve a lake from a thread of this process, on loopback, and yield a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(create_app(config), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=address, timeout=60, **options) as opened:
                yield opened
        finally:
            server.should_exit = True
            thread.join()


def part(uid, **more):
    """Return a row of silver.parts."""
    row = {"uid": uid, "aid": uid.upper(), "part_id": uid, "asset": "a/b/c"}
    return row | {"begin_time": minute(0), **more}


def tag(uid, name, value, row_id=0):
    """Return a row of silver.part_tags. One with a greater `row_id` is later."""
    row = {"uid": uid, "name": name, "text" if isinstance(value, str) else "number": value}
    return row | {"asset": "a/b/c", "time": minute(row_id), "row_id": row_id}
