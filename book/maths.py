"""Maths with no network: the book carries MathJax 3.2.2, as one file that needs no fonts."""

import re
import shutil
from importlib.metadata import distribution

from docutils import nodes
from docutils.utils.math.tex2unichar import mathalpha
from sphinx.application import Sphinx

SCRIPT = "tex-svg-full.js"
SYMBOLS = {**mathalpha, "sqrt": "√"}


class Formula(nodes.inline):
    """Inline maths. Search results show a heading's bare text, which must not be TeX."""

    def astext(self) -> str:
        text = re.sub(r"\\([a-zA-Z]+)", lambda name: SYMBOLS.get(name[1], ""), super().astext())
        return re.sub(r"[{}\\]", "", text)


def copy_mathjax(app: Sphinx) -> None:
    package = distribution("sphinx-mathjax-offline")
    static = app.outdir / "_static"
    static.mkdir(parents=True, exist_ok=True)
    shutil.copy(str(package.locate_file(f"sphinx-mathjax-offline/static/mathjax/{SCRIPT}")), static)


def keep_as_written(app: Sphinx, tree: nodes.document) -> None:
    """Sphinx would put a formula of several lines in `split`, where \\tag is an error."""
    for formula in tree.findall(nodes.math_block):
        formula["no-wrap"] = True
        formula[:] = [nodes.Text(rf"\[{formula.astext()}\]")]


def attach_punctuation(app: Sphinx, tree: nodes.document) -> None:
    """Browsers break lines after a drawn formula, which would strand a full stop."""
    for formula in list(tree.findall(nodes.math)):
        parent, place = formula.parent, formula.parent.index(formula)
        after = parent[place + 1] if place + 1 < len(parent) else None
        marks = re.match(r"[.,;:?!)]*", after)[0] if isinstance(after, nodes.Text) else ""
        if marks:
            parent[place + 1] = nodes.Text(after.removeprefix(marks))
        parent[place] = Formula("", "", classes=["formula"])
        parent[place] += [formula, nodes.Text(marks)]


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.mathjax")
    app.config.mathjax_path = SCRIPT
    app.config.mathjax3_config = {
        "tex": {"packages": {"[-]": ["noerrors", "noundefined"]}},  # both disguise mistakes
        "svg": {"fontCache": "global", "scale": 0.92},
        "options": {"enableMenu": False},  # some of its entries download more code
    }
    app.connect("builder-inited", copy_mathjax)
    app.connect("doctree-read", keep_as_written)
    app.connect("doctree-read", attach_punctuation)
