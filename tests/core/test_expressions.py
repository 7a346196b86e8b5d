import ast
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.expressions import FUNCTIONS, parse_expression, tags_in

SIGNS = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "^": ast.Pow}


def joined(left, sign, right):
    return f"({left[0]}){sign}({right[0]})", ast.BinOp(left[1], SIGNS[sign](), right[1])


def called(name, *arguments):
    texts, trees = zip(*arguments[: FUNCTIONS[name]], strict=True)
    return f"{name}({', '.join(texts)})", ast.Call(ast.Name(name, ast.Load()), list(trees), [])


# Pairs of a text and the tree that it must give.
WRITTEN = st.recursive(
    st.text(st.characters(exclude_characters="`"), min_size=1, max_size=6).map(
        lambda tag: (f"`{tag}`", ast.Name(tag, ast.Load()))
    )
    | st.sampled_from(["force", "yield", "True", "gap_µm", "max", "_0", "e5"]).map(
        lambda tag: (tag, ast.Name(tag, ast.Load()))
    )
    | st.floats(0, 1e300).map(lambda number: (repr(number), ast.Constant(number))),
    lambda inner: (
        st.builds(joined, inner, st.sampled_from(list(SIGNS)), inner)
        | st.builds(called, st.sampled_from(list(FUNCTIONS)), inner, inner)
    ),
    max_leaves=6,
)


@given(WRITTEN)
def test_an_expression_is_read_as_it_was_meant_whatever_its_tags_are_called(written):
    text, tree = joined(written, "*", ("x", ast.Name("x", ast.Load())))
    assert ast.dump(parse_expression(text)) == ast.dump(tree)


@pytest.mark.parametrize(
    "text",
    ["sensor#1", "`a` `b`", "2`a`", "a.b", "a % 2", "a * 1e999", "a * 1" + "0" * 400, "2 + 2"],
)
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match=r"backticks|names no tag"):
        parse_expression(text)


def test_an_earlier_variable_is_written_out_but_never_replaces_a_function():
    earlier = {"max": parse_expression("a / b")}
    assert ast.unparse(parse_expression("max(max, c)", earlier)) == "max(a / b, c)"


@given(
    st.lists(
        st.sampled_from([*"ab`()+-*/^,.#'\\\n\0 1e_µ²", "max(", "if ", "-" * 240]), max_size=12
    )
)
def test_any_text_gives_arithmetic_on_its_own_tags_or_a_reason(pieces):
    text = "".join(pieces)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = parse_expression(text)
    except ValueError as error:
        assert "expression" in str(error) or "backticks" in str(error)
    else:
        assert all(tag in text for tag in tags_in(tree))
