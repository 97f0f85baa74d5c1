"""Links to files and folders that are not pages lead where they would on GitHub.

A picture or other binary file is copied. Text gets a page of its own, a CSV file a table,
and a folder a list. Each keeps its place in the repository, so `figures` is `figures.html`.
"""

import csv
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from docutils import nodes
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_for_filename
from sphinx import addnodes
from sphinx.application import Sphinx

CODE = {".json", ".py", ".pyi", ".sh", ".toml", ".yml"}
TEXT = CODE | {"", ".cff", ".csv", ".jsonl", ".txt"}
TABLE_ROWS = 200


def has_own_page(path: Path) -> bool:
    return path.is_dir() or path.suffix in TEXT


def address(app: Sphinx, path: Path, folder: Path, raw: bool = False) -> str:
    """Where a page in `folder` finds `path`, which is noted so that it will be there."""
    if (page := app.env.path2doc(path)) in app.env.found_docs:
        path = app.srcdir / f"{page}.html"
    elif has_own_page(path) and not raw:
        if path not in app.env.linked:
            app.env.linked.append(path)
        path = path.with_name(f"{path.name}.html")
    else:
        copy = app.outdir / path.relative_to(app.srcdir)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return quote(Path(os.path.relpath(path, folder)).as_posix())


def redirect_links(app: Sphinx, tree: nodes.document) -> None:
    """A link to nothing is left for Sphinx, which reports it."""
    folder = app.env.doc2path(app.env.docname).parent
    kinds = addnodes.download_reference, addnodes.pending_xref
    for link in list(tree.findall(lambda node: isinstance(node, kinds))):
        if link.get("reftype") != "myst" or link.get("refdomain"):
            continue
        target = link["reftarget"].partition("#")[0]
        path = Path(
            os.path.normpath(app.srcdir / target[1:] if target[:1] == "/" else folder / target)
        )
        if target and path.exists() and Path(app.srcdir) in path.parents:
            label = link[0].children
            uri = address(app, path, folder)
            if path.suffix == ".py":  # a label that names a function or class leads to it
                uri += definition(path, link.astext())
            link.replace_self(nodes.reference("", "", *label, refuri=uri, internal=True))


def definition(path: Path, name: str) -> str:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if line.startswith((f"def {name}(", f"class {name}(", f"class {name}:")):
            return f"#L-{number}"
    return ""


def folder_page(app: Sphinx, folder: Path) -> dict[str, Any]:
    """Its files, with those that differ only in their suffix side by side under their picture."""
    groups: dict[str, dict[str, str]] = {}
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "__pycache__")):
            pictured = path.with_suffix(".png").exists()
            group = groups.setdefault(path.stem if pictured else path.name, {})
            group[path.name] = address(app, path, folder.parent, raw=pictured)
    return {"groups": groups}


def file_page(app: Sphinx, path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8")
    context = {"download": address(app, path, path.parent, raw=True)}
    if path.suffix == ".csv":
        rows = list(csv.reader(text.splitlines(keepends=True)))
        return {**context, "rows": rows[: TABLE_ROWS + 1], "total": len(rows) - 1}
    lexer = get_lexer_for_filename(path) if path.suffix in CODE else TextLexer()
    lexer.stripnl = False
    return {**context, "code": highlight(text, lexer, HtmlFormatter(linespans="L"))}


def pages(app: Sphinx) -> Iterator[tuple[str, dict[str, Any], str]]:
    for path in app.env.linked:  # a folder's page adds its files to this list
        name = path.relative_to(app.srcdir).as_posix()
        context = folder_page(app, path) if path.is_dir() else file_page(app, path)
        yield name, {"title": name, **context}, "file.html"


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", lambda app: setattr(app.env, "linked", []))
    app.connect("doctree-read", redirect_links, priority=100)  # before Sphinx collects downloads
    app.connect("html-collect-pages", pages)
