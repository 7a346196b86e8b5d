import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.errors import InputError
from millpond.core.tables import parse_numbers, try_numbers


def numbers(*cells, **options):
    return parse_numbers(pa.array(cells, pa.string()), **options).to_pylist()


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("1.234.567", 1234567),
        ("0,125", 0.125),
        ("1234.567", 1234.567),
        (",5", 0.5),
        ("−3", -3),
        ("(1,200.50)", -1200.5),
        ("$(12.5)", -12.5),
        ("-$12.5", -12.5),
        ("12,5-", -12.5),
        ("1.234,50 €", 1234.5),
        ("EUR 12.5", 12.5),
        ("7.3%", 0.073),
        ("1,234E+03", 1234),
        (" +4 ", 4),
        ("12.5 mm", 12.5),
        ("\uff11\uff12", 12),
    ],
)
def test_a_spelling_gives_its_number(cell, value):
    assert numbers(cell) == [value]


@pytest.mark.parametrize(
    "cell", ["", "n/a", "NA", "-", "NULL", "#DIV/0!", "#NV", "NaN", "inf", None]
)
def test_a_missing_value_is_null(cell):
    assert numbers("1", cell) == [1, None]


@pytest.mark.parametrize("cell", ["0x1F", "1,23,4", "1.2.3", "--5", "(5", "12x", "3 Mio", "1 2"])
def test_what_is_no_number_is_refused_by_row_and_value(cell):
    with pytest.raises(InputError) as error:
        numbers("1", "2", cell)
    assert f"Row 3: '{cell}' is not a number" in str(error.value)


def test_a_mark_before_three_digits_is_settled_by_other_cells_or_by_the_user():
    assert numbers("1.234", "2,5") == [1234, 2.5]
    assert numbers("1.234", "2.5") == [1.234, 2.5]
    assert numbers("1.234", "7", decimal=",") == [1234, 7]
    with pytest.raises(InputError, match=r"'1\.234'.*--decimal"):
        numbers("1.234", "7")


def test_mixed_marks_and_mixed_currencies_are_refused():
    with pytest.raises(InputError, match=r"'3\.5' does not fit the decimal mark ','"):
        numbers("1,5", "2,5", "3.5")
    with pytest.raises(InputError, match="is not in €"):
        numbers("1 €", "2 €", "$3")


def test_the_marking_form_keeps_the_good_rows():
    parsed = try_numbers(pa.array(["1,5", "oops", None, "2"]))
    assert parsed.values.to_pylist() == [1.5, None, None, 2]
    assert parsed.bad.tolist() == [False, True, False, False]


@given(
    st.lists(st.integers(-(10**13), 10**13), min_size=1, max_size=20),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_amounts_survive_any_locale(cents, marks):
    swap = str.maketrans(",.", marks)
    written = [f"{amount / 100:,.2f}".translate(swap) for amount in cents]
    assert numbers(*written) == [amount / 100 for amount in cents]


@given(st.lists(st.text("019.,-+() eE%€\n\u00a0x", max_size=9) | st.text(max_size=4), max_size=8))
def test_no_text_crashes_the_parser_and_no_bad_row_has_a_value(cells):
    parsed = try_numbers(pa.array(cells, pa.string()))
    assert parsed.values.filter(parsed.bad).null_count == parsed.bad.sum()


@pytest.mark.parametrize("word", ["CR", "Mio", "k"])
def test_a_word_that_changes_some_numbers_is_not_dropped_like_a_unit(word):
    with pytest.raises(InputError, match=f"'5 {word}' is not a number"):
        parse_numbers(pa.array([f"5 {word}", f"7 {word}", "2"]))
