"""Arithmetic on tags, as a config gives it: `voltage * current / 1000`.

An expression is parsed and checked against a short list of operations. It is never executed.
"""

import ast
import re
import sys
from collections.abc import Mapping

FUNCTIONS = {"abs": 1, "sqrt": 1, "exp": 1, "log": 1, "log10": 1, "min": 2, "max": 2}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)
_MAX_CHARACTERS = 500
# With earlier variables written out. Each that uses the last one twice doubles the size.
_MAX_TERMS = 500
# In backticks, or a word that is neither part of a number nor called.
_TAG = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*+)(?!\s*\()")
_ADVICE = (
    f"use only tags, numbers, + - * / ^ and the functions {', '.join(FUNCTIONS)}."
    " Put a tag's name in backticks if it has spaces, dots or other signs"
)


def parse_expression(text: str, earlier: Mapping[str, ast.expr] | None = None) -> ast.expr:
    """Return the expression's tree, in which a `Name` is a tag. A ValueError says what is wrong.

    The name of an `earlier` variable stands for that variable's tree.
    """
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"an expression may have up to {_MAX_CHARACTERS} characters")
    # Python's parser never sees a tag: it would refuse `yield`, and respell the µ of `gap_µm`.
    meanings: dict[str, ast.expr] = {}

    def stand_in(match: re.Match[str]) -> str:
        tag, name = match[1] or match[2], f"_{len(meanings)}"
        meanings[name] = (earlier or {}).get(tag) or ast.Name(tag, ast.Load())
        return f" {name} "

    source = " ".join(_TAG.sub(stand_in, text).replace("^", "**").split())
    if not re.fullmatch(r"[\w .+\-*/(),]*", source, re.ASCII):
        raise ValueError(_ADVICE)
    try:
        tree = _checked(ast.parse(source, mode="eval").body, meanings)
    except SyntaxError:
        raise ValueError(f'write it like "voltage * current / 1000": {_ADVICE}') from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > _MAX_TERMS:
        raise ValueError(f"with earlier variables, an expression may have up to {_MAX_TERMS} terms")
    if not tags_in(tree):
        raise ValueError("the expression names no tag")
    return tree


def tags_in(tree: ast.expr) -> set[str]:
    functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in names if id(node) not in functions}


def _checked(node: ast.expr, meanings: Mapping[str, ast.expr]) -> ast.expr:
    match node:
        case ast.Name(id=name) if name in meanings:
            return meanings[name]
        case ast.Constant(value=int() | float() as number) if number <= sys.float_info.max:
            return node
        case ast.UnaryOp(op=ast.USub()):
            return ast.UnaryOp(node.op, _checked(node.operand, meanings))
        case ast.BinOp() if isinstance(node.op, _OPERATORS):
            return ast.BinOp(_checked(node.left, meanings), node.op, _checked(node.right, meanings))
        case ast.Call(func=ast.Name(id=name), keywords=[]) if FUNCTIONS.get(name) == len(node.args):
            return ast.Call(node.func, [_checked(one, meanings) for one in node.args], [])
    raise ValueError(_ADVICE)
