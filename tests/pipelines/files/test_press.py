import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from millpond.core.tables import delimited
from millpond.pipelines.files.harvest import extracts
from millpond.pipelines.files.interruptions import Interruptions
from tests.support.files import PRESS_HEADER, pick, read_file, source

JAM = "L1,Mech,104,Feeder jam,1,2027-01-14 10:16:00,2027-01-14 10:26:00,10,PM01,004711"
CLEAN = PRESS_HEADER + (
    "2027-01-14 10:15:00,007,force,1234.5,kN,1000,1300.25,OK,1,L1,,,,,,,,,\n"
    f"2027-01-14 10:16:00,007,force,-2,kN,1000,1300.25,NOK,2,{JAM}\n"
    f",,,,,,,,,{JAM}\n"
)
SHORT = "dt,sensorID,param_name,result_value\n"


def press(text, **keys):
    return read_file(text, "press", **keys)


def stops_of(*texts):
    merged = Interruptions()
    for rank, text in enumerate(texts):
        for extract in extracts(source(text, "press", timezone="UTC")):
            if extract.stops:
                merged.add("a", (rank,), extract.stops)
    return merged.rows()


def test_a_row_is_a_reading_an_interruption_or_both():
    found = press(CLEAN)
    columns = ("time", "sensor", "number", "upper_tolerance", "result_state", "workcycle_counter")
    assert pick(found["readings"], *columns, "location") == [
        ("2027-01-14 09:15:00", "007", 1234.5, 1300.25, "OK", 1, "L1"),
        ("2027-01-14 09:16:00", "007", -2, 1300.25, "NOK", 2, "L1"),
    ]
    assert pick(stops_of(CLEAN), "cause_number", "planned", "duration_seconds", "order_number") == [
        ("104", False, 600, "004711")
    ]
    assert not found["rejects"]


@pytest.mark.parametrize(
    "saved",
    [
        re.sub(r"2027-01-14", "14.01.2027", CLEAN.replace(",", ";").replace(".", ",")),
        re.sub(r"2027-01-14 (\S{8})", r"1/14/2027 \1 AM", CLEAN),
        CLEAN.replace(PRESS_HEADER, PRESS_HEADER.upper()).replace("\n", "\r\n"),
        CLEAN.replace(",104,", ",104.0,").replace("jam,1,", "jam,1.0,").replace("OK,1,", "OK,1.0,"),
        CLEAN.replace("L1,,,,,,,,,", "L1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL"),
        CLEAN.replace("L1,,,,,,,,,", "L1,,0,,0,,,0,,0"),
        CLEAN.replace("L1,,,,,,,,,", "L1"),
        CLEAN.replace("L1,,,,,,,,,", "L1,,,No stop,0,0000-00-00,31.12.9999,,,"),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    ],
)
def test_an_export_reads_the_same_however_it_was_saved(saved):
    assert press(saved) == press(CLEAN)


def test_columns_can_be_renamed_and_a_date_may_stand_apart():
    names = {"dt": "Uhrzeit", "date": "Datum", "PARAM_NAME": "Merkmal", "result_value": "Wert"}
    text = "Datum;Uhrzeit;Merkmal;Wert;unit\n14.01.2027;10:15;Öl;1,5;°C\n".encode("cp1252")
    found = press(text, columns=names, encoding="cp1252")
    assert pick(found["readings"], "time", "tag", "number", "unit") == [
        ("2027-01-14 09:15:00", "Öl", 1.5, "°C")
    ]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2027-01-14 10:20:00,S,force,high", "result_value: 'high' is not a number"),
        ("2027-01-14 10:20:00,S,force,", "result_value holds no number"),
        ("2027-01-14 10:20:00,S,,5", "param_name is empty"),
        (",S,force,5", "dt is empty"),
        ("2027-02-30 10:20:00,S,force,5", "dt: '2027-02-30 10:20:00' is not a date"),
        ("1970-01-01 00:00:00,S,force,5", "not between 1990 and 2100"),
        ("2027-03-28 02:30:00,S,force,5", "never happened in Europe/Berlin"),
        ("2027-01-14 10:20:00,S,force,5,kN,9,1", "lower tolerance is above"),
        ("2027-01-14 10:20:00,S,force,5,kN,1,9,OK,1.5", "not a whole number"),
        ("," * 9 + JAM.replace("10:26", "10:06"), "i_end is before i_start"),
        ("," * 9 + JAM.replace(",1,", ",2,"), "i_class is neither"),
        ("," * 9 + JAM.replace("2027-01-14 10:16:00", ""), "i_start is empty"),
        ("," * 9 + JAM + ",extra", "has 20 cells"),
        ('2027-01-14 10:20:00,S,"force,5', "opens a quote"),
    ],
)
def test_a_bad_row_is_rejected_with_its_line_and_the_others_load(row, reason):
    found = press(CLEAN.replace(PRESS_HEADER, f"Title\n{PRESS_HEADER}{row}\n"))
    ((line, said, raw),) = pick(found["rejects"], "line", "reason", "raw")
    assert (line, raw.rstrip(",")) == (3, row.rstrip(","))
    assert reason in said
    assert (len(found["readings"]), len(found["stops"])) == (2, 2)


@pytest.mark.parametrize(
    "last", ["2027-01-14 10:2", "2027-01-14 10:20:00", "2027-01-14 10:20:00,S"]
)
def test_a_last_line_that_was_cut_short_is_no_footer(last):
    found = press(f"{SHORT}2027-01-14 10:15:00,S,force,1\n{last}")
    assert pick(found["rejects"], "line") == [(3,)]


def test_a_value_that_was_cut_short_is_not_loaded():
    found = press(CLEAN + "2027-01-14 10:20:00,007,force,12")
    assert "cut short" in found["rejects"][0]["reason"]
    assert len(found["readings"]) == 2


def test_a_file_without_the_needed_columns_is_one_reject_that_names_the_fix():
    ((line, reason),) = pick(
        press("dt,param_nam,result_value\n1,2,3\n")["rejects"], "line", "reason"
    )
    assert line is None
    assert "Did you mean 'param_nam'" in reason


def test_a_late_row_settles_how_early_ones_are_read(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 300)
    rows = "01/02/2027 10:00;S;force;1.234\n" * 100
    unsettled = press(SHORT.replace(",", ";") + rows)
    assert (len(unsettled["rejects"]), unsettled["readings"]) == (100, [])
    found = press(SHORT.replace(",", ";") + rows + "13/02/2027 10:00;S;force;2,5\n")
    assert pick(found["readings"], "time", "number")[0] == ("2027-02-01 09:00:00", 1234)


@pytest.mark.parametrize("minutes", [2, 60])
@pytest.mark.parametrize("by_sensor", [False, True])
@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_two_sensors_cross_a_clock_change_in_any_blocks(monkeypatch, minutes, by_sensor, day):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    start = datetime.fromisoformat(f"{day} 22:00Z")
    truth = [(start + timedelta(minutes=m), s) for m in range(0, 360, minutes) for s in "AB"]
    truth.sort(key=lambda row: row[by_sensor])
    local = (
        f"{t.astimezone(ZoneInfo('Europe/Berlin')):%d.%m.%Y %H:%M},{s},x,1\n" for t, s in truth
    )
    found = press(SHORT + "".join(local))
    assert pick(found["readings"], "time", "sensor") == [(f"{t:%F %T}", s) for t, s in truth]


def test_a_file_within_the_repeated_hour_is_placed_by_when_it_was_saved():
    text = f"{SHORT}2026-10-25 02:10:00,S,x,1\n2026-10-25 02:11:00,S,x,1\n"
    for hour in (0, 1):
        saved = int(datetime(2026, 10, 25, hour, 12, tzinfo=UTC).timestamp() * 1e6)
        assert press(text, modified_us=saved)["readings"][0]["time"] == f"2026-10-25 0{hour}:10:00"
    assert "came twice" in press(text)["rejects"][0]["reason"]


def test_an_interruption_may_span_the_change_of_the_clocks():
    found = press("i_start,i_end\n2026-10-25 02:40:00,2026-10-25 02:10:00\n")
    assert pick(found["stops"], "start_time", "end_time") == [
        ("2026-10-25 00:40:00", "2026-10-25 01:10:00")
    ]


def test_a_later_file_closes_an_open_interruption_and_adds_its_order():
    header = "i_start,i_end,cause_number,order_number\n"
    closed = f"{header}2027-01-14 10:00,2027-01-14 10:30,7,A2\n"
    still_open = f"{header}2027-01-14 10:00,,7,A1\n"
    for files in ((closed, still_open), (still_open, closed)):
        assert pick(stops_of(*files), "duration_seconds", "order_number") == [(1800, "A1, A2")]


def test_a_duration_gives_the_end_only_when_its_unit_is_known():
    header, lone = "i_start,i_end,duration\n", "2027-01-14 12:00,,5\n"
    minutes = "2027-01-14 10:00,2027-01-14 10:30,30\n"
    assert press(header + lone)["stops"][0]["end_time"] is None
    assert press(header + lone + minutes)["stops"][0]["end_time"] == "2027-01-14 11:05:00"
    assert press(header + lone, duration_unit="s")["stops"][0]["end_time"] == "2027-01-14 11:00:05"


def test_an_order_with_no_interruption_is_kept_once():
    rows = "2027-01-14 10:00,x,1,PM03,9\n2027-01-14 10:01,x,1,PM03,9\n"
    stops = stops_of("dt,param_name,result_value,order_type,order_number\n" + rows)
    assert pick(stops, "order_type", "order_number", "end_time") == [("PM03", "9", None)]
