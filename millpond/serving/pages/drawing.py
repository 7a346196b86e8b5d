"""A genealogy laid out for SVG, with material flowing from left to right."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from millpond.pipelines.trace import Trace
from millpond.serving.queries.genealogy import Direction
from millpond.serving.view import Row, to_rows

BOX_WIDTH, BOX_HEIGHT, GAP_X, GAP_Y = 168, 64, 34, 14  # Pixels.
# More parts than this are counted, not drawn. A lot's many children are all alike.
MAX_ACROSS, MAX_STEPS = {"backward": 12, "forward": 4}, 40


@dataclass(frozen=True)
class Drawing:
    """`boxes` are parts with `x` and `y`. `lines` are SVG paths."""

    boxes: list[Row]
    lines: list[str]
    width: int
    height: int
    left_out: int


def draw(genealogy: Trace, direction: Direction) -> Drawing:
    near, far = ("child_uid", "parent_uid")[:: 1 if direction == "backward" else -1]
    shown = _nearest(genealogy, near, far, MAX_ACROSS[direction])
    chosen = pa.array(shown, pa.string())
    links = genealogy.links.filter(pc.field(near).isin(chosen) & pc.field(far).isin(chosen))
    nearer: dict[str, list[str]] = {uid: [] for uid in shown}
    for link in to_rows(links):
        nearer[link[far]].append(link[near])

    step: dict[str, int] = {}
    columns: defaultdict[int, list[str]] = defaultdict(list)
    for uid in TopologicalSorter(nearer).static_order():
        step[uid] = max((step[other] + 1 for other in nearer[uid]), default=0)
        columns[step[uid]].append(uid)

    place: dict[str, tuple[int, int]] = {}
    for index in range(len(columns)):
        x = (len(columns) - 1 - index if direction == "backward" else index) * (BOX_WIDTH + GAP_X)
        # Each goes level with its neighbours where there is room, so that few lines cross.
        level = {uid: fmean([place[o][1] for o in nearer[uid]] or [0]) for uid in columns[index]}
        free = 0
        for uid in sorted(level, key=lambda uid: (level[uid], uid)):
            place[uid] = x, max(free, round(level[uid]))
            free = place[uid][1] + BOX_HEIGHT + GAP_Y

    parts = to_rows(genealogy.parts.filter(pc.field("uid").isin(chosen)))
    return Drawing(
        [part | dict(zip("xy", place[part["uid"]], strict=True)) for part in parts],
        [_line(place[link["parent_uid"]], place[link["child_uid"]]) for link in to_rows(links)],
        max(x for x, _ in place.values()) + BOX_WIDTH,
        max(y for _, y in place.values()) + BOX_HEIGHT,
        len(genealogy.parts) - len(parts),
    )


def _nearest(genealogy: Trace, near: str, far: str, across: int) -> list[str]:
    shown = frontier = genealogy.roots[:across]
    for _ in range(MAX_STEPS):
        reached = genealogy.links.filter(pc.field(near).isin(frontier))[far].unique()
        reached = reached.slice(0, len(shown) + across).to_pylist()
        if not (frontier := [uid for uid in reached if uid not in shown][:across]):
            break
        shown = shown + frontier
    return shown


def _line(parent: tuple[int, int], child: tuple[int, int]) -> str:
    (x, y), (to_x, to_y) = parent, child
    x, y, to_y = x + BOX_WIDTH, y + BOX_HEIGHT // 2, to_y + BOX_HEIGHT // 2
    bend = (x + to_x) // 2
    return f"M{x},{y} C{bend},{y} {bend - 6},{to_y} {to_x - 7},{to_y}"
