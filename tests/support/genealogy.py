"""Track-and-trace messages, the identity rules as plain loops, and a lake with no JVM."""

import json
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import PartsConfig
from millpond.pipelines.parts import events
from millpond.pipelines.parts.engines import InProcess
from millpond.pipelines.parts.parsing import PARSED, parse
from millpond.pipelines.parts.resolving import Resolver

T0 = 1_780_000_000  # Seconds. Tests give times from here.


def topic(asset, kind):
    return f"ia/{asset if '/' in asset else f'acme/aachen/{asset}'}/{kind}"


def ms(seconds):
    return round((T0 + seconds) * 1000)


def at(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC)


def made(asset, aid, begin, end=None, product="gearbox", scrap=False):
    fields = {"begin_timestamp_ms": ms(begin), "product_id": product, "is_scrap": scrap}
    fields |= {} if end is None else {"end_timestamp_ms": ms(end)}
    return topic(asset, "uniqueProduct"), fields | {"uniqueProductAlternativeID": aid}


def tagged(asset, aid, time, name, value):
    kind = "productTagString" if isinstance(value, str) else "productTag"
    return topic(asset, kind), {"timestamp_ms": ms(time), "AID": aid, "name": name, "value": value}


def linked(asset, child, parent, time):
    fields = {"timestamp_ms": ms(time), "childAID": child, "parentAID": parent}
    return topic(asset, "addParentToChild"), fields


def scrapped(asset, aid, time):
    return topic(asset, "scrapUniqueProduct"), {"timestamp_ms": ms(time), "AID": aid}


def uid(asset, aid, begin):
    return events.uid_of(topic(asset, "")[3:-1], aid, ms(begin) * 1000)


def scrapped_uid(asset, state):
    return topic(asset, "scrapUniqueProduct"), {"UID": state}


def tangle(rng, series=""):
    """Return messages on very few labels, with ties, overlaps, lost parts and odd clocks."""
    assets = ["press", "test", "storage", "acme/bonn/press", "acme/bonn/storage", "zeta/x/storage"]
    assets = rng.sample(assets[:3], 2) + rng.sample(assets, rng.randint(0, 3))
    labels = [series + letter for letter in "ABC"[: rng.randint(1, 3)]]
    step = rng.choice([50, 100, 300, 1000])
    messages = []
    for _ in range(rng.randint(2, 14)):
        asset, aid, begin = rng.choice(assets), rng.choice(labels), step * rng.randrange(20)
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
            end = rng.choice([None, begin + 50, begin + step * rng.randrange(-1, 8)])
            messages.append(made(asset, aid, begin, end, rng.choice("pq"), rng.random() < 0.1))
        for _ in range(rng.randrange(5)):
            time = begin + rng.choice([0, 25, 50, 300, step * rng.randrange(-10, 10)])
            messages += rng.choices(
                [
                    tagged(asset, aid, time, "force", rng.randrange(3)),
                    linked(asset, aid, rng.choice(labels), time),
                    scrapped(asset, aid, time),
                    scrapped_uid(rng.choice(assets), uid(asset, aid, begin)),
                ],
                weights=[3, 8, 1, 1],
            )
    return messages


def delivered(messages, rng, loads=3):
    """Return messages as several loads: some twice, and either shuffled or nearly in order."""
    sent = messages + rng.sample(messages, len(messages) // 4)
    rng.shuffle(sent)
    if rng.random() < 0.5:
        times = ("timestamp_ms", "begin_timestamp_ms")
        sent.sort(key=lambda m: max(m[1].get(t, 0) for t in times) * (rng.random() > 0.1))
    cuts = sorted(rng.randint(0, len(sent)) for _ in range(loads - 1))
    return [sent[start:end] for start, end in zip([0, *cuts], [*cuts, len(sent)], strict=True)]


def parsed(messages):
    rows = [
        {
            "topic": name,
            "payload": fields if isinstance(fields, bytes) else json.dumps(fields).encode(),
            "source": "test",
            "received_time": at(0),
        }
        for name, fields in messages
    ]
    return pa.Table.from_batches(parse(pa.Table.from_pylist(rows).to_batches()), PARSED)


def as_set(rows):
    return Counter(repr(row) for row in rows.to_pylist())


class _Partitioned(InProcess):
    """Splits each pass as Spark would, and counts the events that go through."""

    partitions, events_resolved = 1, 0

    def keep_by(self, key, query, function):
        rows = self.collect(f"SELECT *, hash({key}) % {self.partitions} AS part FROM ({query})")
        self.events_resolved += len(rows)
        parts = (rows.filter(pc.field("part") == part) for part in range(self.partitions))
        results = [function(part.drop_columns("part").cast(events.EVENTS)) for part in parts]
        return self.name(pa.concat_tables(results))


class MemoryLake:
    """The part tables in memory, refined by the product's resolver. It is also a reader."""

    def __init__(self, partitions=1, **settings):
        self.settings, self.tables = PartsConfig(**settings), {}
        self.engine = _Partitioned(self._scan)
        self.engine.partitions = partitions

    def refine(self, messages, redone=(), containers=(), everything=False):
        self.engine.events_resolved = 0
        said = pa.concat_tables([parsed(messages), *(events.widen(c, PARSED) for c in containers)])
        resolver = Resolver(self.engine, self.settings, redone, everything)
        changes = pa.concat_tables(
            self.engine.collect(f"SELECT * FROM {view} WHERE role IN ('add', 'remove')")
            for view in resolver.changes(self.engine.name(said))
        )
        for table in events.HOMES:
            if len(rows := changes.filter(pc.field("home") == table.name)):
                self._apply(table, rows)
        return self

    def _apply(self, table, changes):
        columns = {column: field for field, column in events.stored_as(table).items()}
        known = {repr(row): row for row in self.rows(table)}
        for change in changes.sort_by([("role", "descending")]).to_pylist():
            row = dict.fromkeys(table.names) | {c: change[field] for c, field in columns.items()}
            if change["role"] == "add":
                assert known.setdefault(repr(row), row) is row, "It was there already."
            else:
                del known[repr(row)]
        rows = list(known.values())
        self.store(table, rows)
        if "row_id" not in table.key:
            assert len({tuple(row[name] for name in table.key) for row in rows}) == len(rows)

    def store(self, table, rows):
        self.tables[table] = pa.Table.from_pylist(rows, table.arrow_schema)

    def rows(self, table):
        return self.tables[table].to_pylist() if table in self.tables else []

    def contents(self):
        return {table.name: as_set(rows) for table, rows in self.tables.items() if len(rows)}

    def read(self, table, columns=None, where=None):
        rows = self.tables.get(table, table.arrow_schema.empty_table())
        names, condition = list(columns or table.names), (where or "true").replace("`", '"')
        query = f"SELECT {', '.join(names)} FROM {self.engine.name(rows)} WHERE {condition}"
        return self.engine.collect(query).cast(rows.select(names).schema)

    def _scan(self, table, condition):
        return self.read(table, None, condition).to_batches() if table in self.tables else None


def by_the_rules(messages, limit_ms=300_000):
    """Return scrap by state, tags, links and the number of messages that wait, by brute force."""
    said = {(name, json.dumps(fields)): fields for name, fields in messages}
    said = [(*name[3:].rsplit("/", 1), fields) for (name, _), fields in said.items()]
    ends, scrap = {}, {}
    for asset, kind, fields in said:
        if kind == "uniqueProduct":
            state = asset, fields["uniqueProductAlternativeID"], fields["begin_timestamp_ms"]
            ends[state] = max(ends.get(state, state[2]), fields.get("end_timestamp_ms", 0))
            scrap[state] = scrap.get(state, False) or fields["is_scrap"]

    def uid_of(state):
        return events.uid_of(state[0], state[1], state[2] * 1000)

    def owner(asset, aid, time):
        uses = [state for state in ends if state[:2] == (asset, aid)]
        distance = {state: max(state[2] - time, time - ends[state], 0) for state in uses}
        best = min(uses, key=lambda state: (distance[state], -state[2]), default=None)
        return None if len(uses) > 1 and distance[best] > limit_ms else best

    def order(state):
        return state[2], not state[0].endswith("/storage"), state[0]

    def parent_of(child, aid, time):
        def near(depth):
            area = child[0].split("/")[:depth]
            return [s for s in ends if s[1] == aid and s[0].split("/")[:depth] == area]

        for states in (near(2), near(1)):
            earlier = [
                s for s in states if (order(s) < order(child) if order(s)[1] else s[2] <= time)
            ]
            if earlier:
                return max(earlier, key=order)
        return min((s for s in near(1) if not order(s)[1]), key=order, default=None)

    tags, links, waiting = set(), set(), 0
    for asset, kind, fields in said:
        time = fields.get("timestamp_ms")
        if kind == "uniqueProduct" or (kind == "addParentToChild" and asset.endswith("/storage")):
            continue
        if "UID" in fields:
            mine = (s for s in ends if s[0].split("/")[0] == asset.split("/")[0])
            state = next((s for s in mine if uid_of(s) == fields["UID"]), None)
        else:
            state = owner(asset, fields.get("AID", fields.get("childAID")), time)
        if state and kind == "scrapUniqueProduct":
            scrap[state] = True
        elif state and kind != "addParentToChild":
            tags.add((uid_of(state), fields["name"], time, fields["value"]))
        elif state and (parent := parent_of(state, fields["parentAID"], time)):
            links.add((uid_of(state), uid_of(parent)))
        else:
            waiting += 1
    return {uid_of(state): flag for state, flag in scrap.items()}, tags, links, waiting
