import hashlib
import io

from millpond.core.config import load
from millpond.pipelines.files import originals
from millpond.pipelines.storage import Storage
from tests.support.files import drop
from tests.support.s3 import s3_server


def test_an_original_on_s3_comes_back_byte_for_byte(tmp_path):
    content = bytes(range(256)) * 40_000  # Large enough to be uploaded in parts.
    with s3_server() as lake:
        storage = Storage(load(drop(tmp_path / "millpond.toml", lake.format(prefix="lake"))).lake)
        original = originals.keep(storage, io.BytesIO(content), ".CSV", False, "scratch")
        with original.open(storage) as stream:
            assert stream.read() == content
    assert original.location.endswith(f"{hashlib.sha256(content).hexdigest()}.csv")
