import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from millpond.core.errors import InputError
from millpond.pipelines.files import pictures
from millpond.pipelines.files.harvest import READERS
from millpond.pipelines.files.message_files import BadLine, read_messages
from millpond.simulation.files import as_csv, die_pictures, press_table
from tests.support.files import pick, read_file, source

RUN = """20270104_101500;CMT;2027-01-04 10:15:00
0;118.2;14.1
100;119.0;14.0
end;2027-01-04 10:15:01
"""
VARIABLES = {"CMT": ["current", "voltage"], "COAXwire": ["power"]}


def run(text):
    return read_file(text, "run", variables=VARIABLES)


@pytest.mark.parametrize(
    "saved",
    [
        RUN,
        "\ufeff" + RUN.replace("\n", "\r\n").rstrip(),
        RUN.replace(";", ","),
        RUN.replace(".", ",").replace("2027-01-04", "04.01.2027"),
        RUN.replace("end;", "END;").replace("CMT", "cmt").replace("\n", ";;\n\n"),
        "Weld log\n" + RUN.replace(";", "\t"),
        RUN.replace("0;118.2;14.1\n100;119.0;14.0", "ms;Voltage;Current\n0;14.1;118.2\n100;14;119"),
    ],
)
def test_a_run_gives_readings_at_its_start_plus_their_offsets(saved):
    found = run(saved)
    assert pick(found["readings"], "tag", "time", "number") == [
        ("current", "2027-01-04 09:15:00", 118.2),
        ("current", "2027-01-04 09:15:00.100000", 119),
        ("voltage", "2027-01-04 09:15:00", 14.1),
        ("voltage", "2027-01-04 09:15:00.100000", 14),
    ]
    (row,) = found["run"]
    assert (row["run_id"], row["process"]) == ("20270104_101500", "CMT")
    assert (row["end_time"] - row["start_time"], found["rejects"]) == (1_000_000, [])


def test_a_run_across_the_change_of_the_clocks_lasts_its_true_time():
    (row,) = run("1;COAXwire;2026-10-25 02:59:50\n0;5\nend;2026-10-25 02:00:10\n")["run"]
    assert row["start_time"] == datetime(2026, 10, 25, 0, 59, 50, tzinfo=UTC).timestamp() * 1e6
    assert row["end_time"] - row["start_time"] == 20_000_000


def test_bad_lines_of_a_run_are_rejected_and_the_rest_loads():
    found = run(RUN.replace("end", "200;120\n300;x;14\n-5;1;1\nend") + "400;1;1\n")
    assert sorted(pick(found["rejects"], "line")) == [(4,), (5,), (6,), (8,)]
    assert len(found["readings"]) == 4


def test_an_unknown_process_and_a_missing_end_are_named():
    assert "'TIG', which `variables`" in run(RUN.replace("CMT", "TIG"))["rejects"][0]["reason"]
    unended = run(RUN.partition("end")[0])
    assert pick(unended["run"], "finished", "end_time") == [(False, None)]
    assert "no `end` line" in unended["rejects"][0]["reason"]


def test_a_wide_table_gives_a_tag_for_each_column():
    text = "Zeit;Druck [bar];Temp;Charge\n;;°C;\n"
    text += "14.01.2027 10:00;1,5;n/a;A7\n14.01.2027 10:01;2;40;007\n"
    found = read_file(text, "wide", columns={"time": "zeit"})
    assert pick(found["readings"], "tag", "unit", "number", "text") == [
        ("Druck", "bar", 1.5, None),
        ("Druck", "bar", 2, None),
        ("Temp", "°C", 40, None),
        ("Charge", None, None, "A7"),
        ("Charge", None, 7, "007"),
    ]
    chosen = read_file(text, "wide", columns={"time": "zeit"}, tags={"oil": "temp"})
    assert pick(chosen["readings"], "tag", "time") == [("oil", "2027-01-14 09:01:00")]


def test_a_long_table_gives_a_reading_for_each_row():
    text = "ts,name,value\n1700000000000,speed,2.5\n1700000000000,mode,auto\n,speed,3\n"
    found = read_file(text, "long", columns={"time": "ts", "tag": "name"})
    assert pick(found["readings"], "time", "tag", "number", "text") == [
        ("2023-11-14 22:13:20", "speed", 2.5, None),
        ("2023-11-14 22:13:20", "mode", None, "auto"),
    ]
    assert pick(found["rejects"], "line", "reason") == [(4, "ts is empty")]


MESSAGE = {"topic": "ia/a/b/c/count", "payload": {"timestamp_ms": 1, "serial": 2**70}}


@pytest.mark.parametrize(
    "saved",
    [
        f"{json.dumps(MESSAGE)}\n" * 2,
        "\ufeff\r\n" + f"{json.dumps(MESSAGE)}\r\n\r\n" * 2,
        json.dumps([MESSAGE] * 2),
        json.dumps([MESSAGE] * 2, indent=1),
        json.dumps(MESSAGE, indent=1) * 2,
        f"{json.dumps({'Topic': MESSAGE['topic'], 'Payload': json.dumps(MESSAGE['payload'])})}\n"
        * 2,
    ],
)
def test_messages_read_the_same_however_they_were_saved(saved):
    found = read_messages(io.BytesIO(saved.encode()), "a.jsonl", "utf-8")
    assert [{"topic": m.topic, "payload": json.loads(m.payload)} for m in found] == [MESSAGE] * 2


def test_a_bad_message_line_does_not_take_the_others():
    text = '{"topic": "a"\n[1]\n' + "[" * 5000 + f"\n{json.dumps(MESSAGE)}"
    found = read_messages(io.BytesIO(text.encode()), "a.jsonl", "utf-8")
    assert [(line.line, isinstance(line, BadLine)) for line in found] == [
        (1, True),
        (2, True),
        (3, True),
        (4, False),
    ]


EXPORT = as_csv(press_table(datetime(2026, 10, 25, 1), 3, seconds=3000)).decode()


@given(st.data(), st.sampled_from(["press", "run", "wide"]), st.text('",;\n-9.e\0é ', max_size=4))
def test_a_damaged_file_raises_nothing_but_an_input_error(data, format, noise):
    text = {"press": EXPORT, "run": RUN, "wide": EXPORT.replace("dt", "time")}[format]
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    keys = {"variables": VARIABLES} if format == "run" else {}
    try:
        extracts = list(READERS[format](source(text[:start] + noise + text[end:], format, **keys)))
    except InputError:
        return
    assert all(part.readings["time"].null_count == 0 for part in extracts if part.readings)


def test_an_overflow_stands_out_from_changes_of_light_and_a_shaking_camera():
    overflows = {2, 33, 34}
    files = (source(jpeg, "images") for jpeg in die_pictures(45, overflows, seed=3))
    scores = pictures.scores([pictures.read_picture(file).sketch for file in files])
    assert {place for place, score in enumerate(scores) if score >= 8} == overflows


@pytest.mark.parametrize(
    ("name", "taken", "origin", "utc"),
    [
        ("die_20270104_101500_123.jpg", None, "name", "2027-01-04 09:15:00"),
        ("2027-01-04T10-15-00.25Z.png", None, "name", "2027-01-04 10:15:00.250"),
        ("1700000000000.jpg", None, "name", "2023-11-14 22:13:20"),
        ("IMG_0042.jpg", "2027:07:04 10:15:00", "exif", "2027-07-04 08:15:00"),
        ("clip.MP4", None, "modified", "1970-01-01 00:00:05"),
    ],
)
def test_a_picture_is_timed_by_its_name_its_exif_data_or_its_file(name, taken, origin, utc):
    exif = Image.Exif()
    if taken:
        exif.get_ifd(0x8769)[0x9003] = taken
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG", exif=exif)
    picture = pictures.read_picture(source(jpeg.getvalue(), "images", name, 5_000_000))
    assert picture.time_origin == origin
    assert picture.time == datetime.fromisoformat(f"{utc}Z").timestamp() * 1e6


def test_half_a_picture_is_refused():
    with pytest.raises(InputError, match="is not a whole"):
        pictures.read_picture(source(next(die_pictures(1, set()))[:9000], "images"))
