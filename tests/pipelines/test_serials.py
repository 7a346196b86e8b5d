import pyarrow as pa
from deltalake import write_deltalake

from millpond.pipelines.lake import Lake
from millpond.pipelines.serials import with_serials_joined
from millpond.pipelines.tables.parts import PARTS
from tests.support.lakes import configure


def test_a_label_is_one_part_within_a_location_unless_it_comes_round_again(spark, tmp_path):
    routes = {
        "S1": ["north/cast", "north/mill", "south/cast", "south/mill"],
        "S2": ["north/cast", "north/mill", "north/cast"],
    }
    states = [
        {"uid": f"{aid}-{n}", "aid": aid, "asset": asset, "part_id": f"{aid}#{n}" if n else aid}
        for aid, assets in routes.items()
        for n, asset in enumerate(assets)
    ]
    lake = Lake(configure(tmp_path).lake, spark)
    parts = pa.Table.from_pylist(
        [each | {"first_use": True} for each in states], PARTS.arrow_schema
    )
    write_deltalake(lake.storage.table_url(PARTS), parts)

    visits = with_serials_joined(lake, spark.createDataFrame(pa.Table.from_pylist(states)))
    found = [row["part_id"] for row in visits.orderBy("uid").collect()]
    assert found == ["S1", "S1", "S1#2", "S1#2", "S2", "S2#1", "S2#2"]
