"""Reads the docstrings under a model's fields, for the schemas and the manual.

pydantic can read them as each class is defined, but that takes a third of a second from every process's start.
"""

import ast
import inspect
import textwrap
from contextlib import suppress
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return each field's docstring by name. A field that a subclass redeclares does not inherit its docstring."""
    found = {}
    for each in reversed(model.__mro__):
        if issubclass(each, BaseModel) and each is not BaseModel:
            with suppress(OSError):  # A class that was made at run time has no source.
                found.update(_declared_in(each))
    return {name: text for name, text in found.items() if text}


@cache
def _declared_in(model: type[BaseModel]) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    found = {}
    for statement, following in pairwise([*ast.iter_child_nodes(definition), None]):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
            case ast.AnnAssign(target=ast.Name(id=name)), _:
                found[name] = ""
    return found
