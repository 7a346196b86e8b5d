import shutil

import boto3
import pytest
from deltalake import TableFeatures
from moto.server import ThreadedMotoServer

from millpond.core.config import load
from millpond.pipelines.tables.parts import PARTS
from millpond.serving.engine import Engine
from millpond.serving.view import View
from tests.support.lakes import configure
from tests.support.served import client, delta, part, write


def test_a_lake_on_s3_is_served_and_exported(tmp_path, millpond, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
    (path := tmp_path / "millpond.toml").write_text(f"""
        lake.path = "s3a://plant/lake"
        lake.s3 = {{ endpoint = "{endpoint}", access_key = "key", secret_key = "secret" }}""")
    try:
        boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket="plant")
        write(config := load(path), "silver.parts", [part("p")])
        with client(config) as web:
            assert len(web.get("/api/v1/parts").json()["items"]) == 1
            write(config, "silver.parts", [part("q")])
            assert web.get("/api/v1/trace?part=Q").json()["roots"] == ["q"]
        result = millpond("export", "parts_with_tags", "--config", path, "--out", tmp_path)
        assert "Wrote 2 rows" in result.stdout
    finally:
        server.stop()


def test_a_folders_name_is_neither_sql_nor_a_partition(tmp_path):
    config = configure(tmp_path / "O'Hare (ü)" / "asset=x")
    write(config, "silver.parts", [part("p")])
    with client(config) as web:
        assert [row["asset"] for row in web.get("/api/v1/parts").json()["items"]] == ["a/b/c"]


@pytest.mark.parametrize("name", ["50% %41 #1", "plant [1]", "plant *", "plant ?"])
def test_a_folders_name_is_no_pattern(tmp_path, name):
    """Beside it lies a copy that the name would fit. The `deltalake` package can't write there."""
    write(configure(tmp_path / "plant 1"), "silver.parts", [part("p")])
    shutil.copytree(tmp_path / "plant 1", tmp_path / name)
    next((tmp_path / "plant 1").rglob("*.parquet")).write_text("not this one")
    with View(Engine(configure(tmp_path / name).lake)) as view:
        assert view.rows(f"SELECT uid FROM {view.table(PARTS)}") == [{"uid": "p"}]


@pytest.mark.parametrize("name", ["a${b}", "a\tb"])
def test_a_folder_that_delta_cannot_address_is_refused_by_name(tmp_path, millpond, name):
    configure(tmp_path / name)
    result = millpond("trace", "P", "--config", tmp_path / name / "millpond.toml")
    assert (result.returncode, "Rename that folder" in result.stderr) == (2, True)


def test_deletion_vectors_are_refused_rather_than_ignored(tmp_path, millpond):
    write(config := configure(tmp_path), "silver.parts", [part("p")])
    table = delta(config, "silver.parts")
    table.alter.add_feature(TableFeatures.DeletionVectors, allow_protocol_versions_increase=True)
    result = millpond("export", "silver.parts", "--config", tmp_path / "millpond.toml")
    assert (result.returncode, "deletion vectors" in result.stderr) == (2, True)
