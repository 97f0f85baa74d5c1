"""What the book adds to a stored notebook: folded solutions, and words for each figure."""

import ast
import re
from itertools import groupby

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell
from sphinx.application import Sphinx


def fold_solutions(cells: list[NotebookNode]) -> list[NotebookNode]:
    """Put each run of solution cells, prose and code together, under one closed heading."""
    folded = []
    for solution, run in groupby(cells, lambda cell: "solution" in cell.metadata.get("tags", [])):
        if solution:
            opening = new_markdown_cell('<details class="solution"><summary>Solution</summary>')
            folded += [opening, *run, new_markdown_cell("</details>")]
        else:
            folded += run
    return folded


def words(node: ast.expr, known: dict[str, object]) -> str:
    """The text of a string expression, with an ellipsis for what only a run could tell."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(words(part, known) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return words(left, known) + words(right, known)
        case ast.Name(name) if isinstance(known.get(name), str):
            return str(known[name])
        case ast.FormattedValue(ast.Name(name), format_spec=spec) if name in known:
            return format(known[name], words(spec, known) if spec else "")
    return "…"


def caption_of(code: str, parameters: dict[str, object]) -> str:
    """The caption that a cell draws into its figure, read from the code without running it."""
    known = {**parameters, "caption": ""}
    for node in sorted(ast.walk(ast.parse(code)), key=lambda node: getattr(node, "lineno", 0)):
        match node:
            case ast.Assign([ast.Name("caption")], text):
                known["caption"] = words(text, known)
            case ast.AugAssign(ast.Name("caption"), ast.Add(), text):
                known["caption"] = f"{known['caption']}{words(text, known)}"
            case ast.Call(ast.Name("show"), [_, _, text, *_]):
                return words(text, known)
            case ast.Call(ast.Name("explore"), keywords=sliders):
                names = " and ".join(str(slider.arg) for slider in sliders)
                return f"In a running notebook, sliders redraw it for other values of {names}."
    return str(known["caption"])


def describe_figures(cells: list[NotebookNode]) -> None:
    heading, parameters = "", {}
    for cell in cells:
        if cell.cell_type == "markdown":
            heading = [heading, *re.findall(r"(?m)^#+ (.*)", cell.source)][-1]
        elif "parameters" in cell.metadata.get("tags", []):
            parameters = {
                line.targets[0].id: ast.literal_eval(line.value)
                for line in ast.parse(cell.source).body
            }
        elif any("image/png" in output.get("data", {}) for output in cell.get("outputs", [])):
            section = re.sub(r"[$\\`]", "", heading)
            alt = f'Figure for "{section}". {caption_of(cell.source, parameters)}'
            cell.metadata["mystnb"] = {"image": {"alt": alt.strip()}}


def prepare(app: Sphinx, page: str, source: list[str]) -> None:
    if app.env.doc2path(page).suffix == ".ipynb":
        notebook = nbformat.reads(source[0], 4)
        describe_figures(notebook.cells)
        notebook.cells = fold_solutions(notebook.cells)
        source[0] = nbformat.writes(notebook)


def setup(app: Sphinx) -> None:
    app.connect("source-read", prepare)
