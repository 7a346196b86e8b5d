import io

import pytest
from PIL import Image

from millpond.pipelines.storage import Storage
from tests.support.lakes import configure
from tests.support.served import SITES, client, fill_lake, minute, write

LOGINS = """
[[serve.credentials]]
name = "all"
password = "pass:wörd"

[[serve.credentials]]
name = "aachen"
password = "one"
assets = ["acme/aachen"]

[[serve.credentials]]
name = "acm"
password = "two"
assets = ["acm", "acme/aach", "acme/%", "acme/_yon"]
"""


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """The config of a lake with an hour of production at three sites. Tests only read it."""
    config = configure(tmp_path_factory.mktemp("plant"), LOGINS)
    fill_lake(config, 60, loads=2)
    Image.new("L", (32, 24), 200).save(picture := io.BytesIO(), "TIFF")
    Storage(config.lake).write("images/casting", picture.getvalue())
    shared = {"name": "casting.tif", "kind": "image", "location": "images/casting", "score": 9.0}
    shared |= {"time": minute(7.5), "cycle_start_time": minute(7)}
    images = [{"image_id": s.partition("/")[2], "asset": f"{s}/hpdc1", **shared} for s in SITES]
    write(config, "silver.images", images)
    return config


@pytest.fixture(scope="session")
def web(plant):
    with client(plant, auth=("all", "pass:wörd")) as opened:
        yield opened


@pytest.fixture
def blank(tmp_path):
    """The config of an empty lake, and a client of its server."""
    config = configure(tmp_path)
    with client(config) as opened:
        yield config, opened
