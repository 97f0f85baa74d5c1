"""The API reference, from signatures as the source writes them and plain-text docstrings.

In reference.md, a line `:names: mnlnb.model mnlnb.mdp` becomes the entries of the public names
that those modules or packages define. The longest match wins, and a name with none is an error.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache, cached_property
from importlib import import_module
from pprint import pformat
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

from book.files import address

PAGE = "book/reference"
PACKAGES = "mnlnb", "mnlnb.baselines"  # their __all__ is public
MODULES = "mnlnb.plots", "mnlnb.chapter"  # so is all that they define without an underscore
PLACE = re.compile(r"(?m)^:names: (.*)$")


def public_names() -> Iterator[tuple[str, str, str]]:
    """Each name, the module to import it from, and the module that defines it."""
    for module in map(import_module, PACKAGES):
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                yield name, module.__name__, thing.__module__
    for module in map(import_module, MODULES):
        for name in definitions(module):
            if not name.startswith("_") and name not in import_module("mnlnb").__all__:
                yield name, module.__name__, module.__name__


@cache
def definitions(module: Any) -> dict[str, ast.stmt]:
    """The statement that defines each of a module's own names, in order."""
    found: dict[str, ast.stmt] = {}
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    found[name.id] = node
    return found


def as_markdown(docstring: str | None) -> str:
    """Only `code`, indented blocks and lines that begin "name: " are more than plain text."""

    def escaped(text: str) -> str:
        return re.sub(r"(`[^`]+`)|([!-/:-@[-`{-~])", lambda m: m[1] or "\\" + m[2], text)

    blocks = []
    for block in re.split(r"\n\s*\n", docstring or ""):
        if block.startswith(" "):
            blocks.append(f"```\n{textwrap.dedent(block)}\n```")
        else:
            items = re.split(r"(?<=[.:])\n(?=\w+(?:, \w+)*: )", block)
            blocks += [escaped(" ".join(item.split())) for item in items]
    return "\n\n".join(blocks)


def signature(function: ast.FunctionDef, bound: bool = False) -> str:
    arguments = ast.unparse(function.args)
    if bound:
        arguments = re.sub(r"^(self|cls)(, |$)", "", arguments)
    if function.returns is None or function.name == "__init__":
        return f"({arguments})"
    return f"({arguments}) -> {ast.unparse(function.returns).strip(chr(39))}"


def entry(kind: str, head: str, options: dict[str, str], body: str, depth: int = 4) -> str:
    fence, listed = "`" * depth, "".join(f":{key}: {value}\n" for key, value in options.items())
    return f"{fence}{{py:{kind}}} {head}\n{listed}\n{body}\n{fence}\n\n"


def class_entry(cls: type, name: str, options: dict[str, str]) -> str:
    """With the members that it inherits from mnlnb's own classes, which may not be public."""
    members: dict[str, str] = {}
    fields, arguments = [], ""
    for base in [base for base in cls.__mro__ if base.__module__.startswith("mnlnb")]:
        module = sys.modules[base.__module__]
        lines = inspect.getsource(module).splitlines()
        for node in definitions(module)[base.__name__].body:
            match node:
                case ast.FunctionDef("__init__"):
                    arguments = arguments or signature(node, bound=True)
                case ast.FunctionDef(member) if member not in members:
                    members[member] = member_entry(cls, node)
                case ast.AnnAssign(ast.Name(member), annotation) if member not in members:
                    fields.append(ast.unparse(node))
                    remark = as_markdown(lines[node.end_lineno - 1].partition("  # ")[2])
                    kind = {"type": f'"{ast.unparse(annotation)}"'}
                    members[member] = entry("attribute", member, kind, remark)
    if not arguments and (is_dataclass(cls) or issubclass(cls, tuple)):
        arguments = f"({', '.join(fields)})"
    public = "".join(text for member, text in members.items() if not member.startswith("_"))
    own = definitions(sys.modules[cls.__module__])[cls.__name__]  # a dataclass invents a __doc__
    body = as_markdown(ast.get_docstring(own)) + "\n\n" + public
    kind = "exception" if issubclass(cls, BaseException) else "class"
    return entry(kind, name + arguments, options, body, depth=5)


def member_entry(cls: type, node: ast.FunctionDef) -> str:
    thing = inspect.getattr_static(cls, node.name)
    text = as_markdown(ast.get_docstring(node) or inspect.getdoc(getattr(cls, node.name)))
    if isinstance(thing, property | cached_property):
        return entry("property", node.name, {"type": f'"{ast.unparse(node.returns)}"'}, text)
    flags = {type(thing).__name__: ""} if isinstance(thing, classmethod | staticmethod) else {}
    return entry("method", node.name + signature(node, bound=True), flags, text)


def name_entry(name: str, module: str, home: str) -> str:
    node, options = definitions(sys.modules[home])[name], {"module": module}
    if isinstance(node, ast.ClassDef):
        return class_entry(getattr(sys.modules[home], name), name, options)
    if isinstance(node, ast.FunctionDef):
        text = as_markdown(ast.get_docstring(node))
        return entry("function", name + signature(node), options, text)
    value = getattr(sys.modules[home], name)
    if len(repr(value)) < 40:
        return entry("data", name, {**options, "value": f'"{value!r}"'}, "")
    return entry(
        "data", name, options, f"```python\n{pformat(value, sort_dicts=False, compact=True)}\n```"
    )


def fill_in(app: Sphinx, page: str, source: list[str]) -> None:
    if page != PAGE:
        return
    listed = {module: [] for line in PLACE.findall(source[0]) for module in line.split()}
    for name, module, home in public_names():
        if places := [place for place in listed if f"{home}.".startswith(f"{place}.")]:
            order = home, definitions(sys.modules[home])[name].lineno
            listed[max(places, key=len)].append((order, name_entry(name, module, home)))
        else:
            message = f"{module}.{name} has no topic; add {home} to a :names: line"
            getLogger(__name__).warning(message, location=page)
    source[0] = PLACE.sub(
        lambda line: "".join(text for key in line[1].split() for _, text in sorted(listed[key])),
        source[0],
    )


def link_sources(app: Sphinx, tree: nodes.document) -> None:
    if app.env.docname != PAGE:
        return
    homes = {(module, name): home for name, module, home in public_names()}
    for head in tree.findall(addnodes.desc_signature):
        if home := homes.get((head["module"], head["fullname"])):
            path = app.srcdir / f"{home.replace('.', '/')}.py"
            line = definitions(sys.modules[home])[head["fullname"]].lineno
            uri = f"{address(app, path, app.confdir)}#L-{line}"
            head += nodes.reference("", "source", refuri=uri, internal=True, classes=["source"])


def setup(app: Sphinx) -> None:
    app.connect("source-read", fill_in)
    app.connect("doctree-read", link_sources)
