"""Arithmetic on tags, as a config gives it: `voltage * current / 1000`.

An expression is parsed and checked against a short list of operations. It is never executed.
"""

import ast
import re

FUNCTIONS = {"abs": 1, "sqrt": 1, "exp": 1, "log": 1, "log10": 1, "min": 2, "max": 2}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)
_MAX_CHARACTERS = 500


def parse_expression(text: str) -> ast.expr:
    """Return the expression's tree, in which a `Name` is a tag. A ValueError says what is wrong.

    A tag whose name is not a plain word goes in backticks.
    """
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"an expression may have up to {_MAX_CHARACTERS} characters")
    source = re.sub(r"`([^`]+)`", lambda quoted: repr(quoted[1]), text).replace("^", "**")
    try:
        tree = _checked(ast.parse(source.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError('write arithmetic on tags, like "voltage * current / 1000"') from None
    if not tags_in(tree):
        raise ValueError("the expression names no tag")
    return tree


def tags_in(tree: ast.expr) -> set[str]:
    functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in names if id(node) not in functions}


def _checked(node: ast.expr) -> ast.expr:
    match node:
        case ast.Name() | ast.Constant(value=int() | float()):
            return node
        case ast.Constant(value=str(tag)):
            return ast.Name(tag)
        case ast.UnaryOp(op=ast.USub()):
            return ast.UnaryOp(node.op, _checked(node.operand))
        case ast.BinOp() if isinstance(node.op, _OPERATORS):
            return ast.BinOp(_checked(node.left), node.op, _checked(node.right))
        case ast.Call(func=ast.Name(id=name), keywords=[]) if FUNCTIONS.get(name) == len(node.args):
            return ast.Call(node.func, [_checked(argument) for argument in node.args], [])
    raise ValueError(
        f"use only tags, numbers, + - * / ^ and the functions {', '.join(FUNCTIONS)}."
        " Put a tag's name in backticks if it has spaces or dots"
    )
