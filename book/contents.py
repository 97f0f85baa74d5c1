"""The navigation bar. It is made from the pages that exist, so none can be left out."""

from sphinx.application import Sphinx


def part_of(page: str) -> str:
    if page.startswith("notebooks/") and page.removeprefix("notebooks/")[0].isdigit():
        return "Chapters"
    return "Manual" if page.startswith(("docs/", "book/")) else "About"


def append_contents(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    front = source[0]
    # Chapters go by number. The other pages follow the front page's last mention of them.
    pages = sorted(app.env.found_docs - {page})
    pages.sort(key=lambda name: front.rfind(f"({name}.md)") % len(front))
    for part in "Chapters", "Manual", "About":
        if entries := "\n".join(name for name in pages if part_of(name) == part):
            source[0] += f"\n\n```{{toctree}}\n:hidden:\n:caption: {part}\n\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_contents)
