import numpy as np
import pytest

from millpond.pipelines.files import images, pictures
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import Load
from tests.support.lakes import configure
from tests.support.served import write

HOUR_US = 3_600_000_000


@pytest.mark.parametrize("late", [3, 50, 119])
def test_a_late_picture_gives_the_scores_of_one_load_and_touches_only_its_neighbours(
    tmp_path, late
):
    noise = np.random.default_rng(1).integers(90, 110, (120, pictures.SIDE**2), np.uint8)
    camera = {"camera": "cam", "asset": "a", "kind": "image"}
    rows = [
        camera | {"image_id": f"{i}", "time": (500_000 + i) * HOUR_US, "sketch": sketch.tobytes()}
        for i, sketch in enumerate(noise)
    ]

    def scores(some):
        found = pictures.scores([row["sketch"] for row in some])
        return {row["image_id"]: score for row, score in zip(some, found, strict=True)}

    config, earlier = configure(tmp_path), rows[:late] + rows[late + 1 :]
    write(config, "silver.images", earlier)
    rescored = images._scored(Load(config, Lake(config.lake), {}, {}), [rows[late]])
    assert scores(earlier) | {row["image_id"]: row["score"] for row in rescored} == scores(rows)
    assert len(rescored) < 40
