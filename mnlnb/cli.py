"""The `mnlnb` command. Each subcommand imports what it needs, so that --help is instant."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def main() -> None:
    """A companion to the talk "Provable Efficiency in Online RL"."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Report bad input or a file that cannot be used in one line, with exit status 2."""
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


class TakesPairs(typer.core.TyperCommand):
    """Typer has no repeated option with two values, so `-p NAME VALUE` becomes `-p NAME=VALUE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] in (["-p"], ["--parameter"]) and "=" not in joined[-1]:
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


@app.command(cls=TakesPairs)
def reproduce(
    chapters: Annotated[
        list[str] | None, typer.Argument(help="Numbers, names or .py files. Default: all.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Use the literature's sizes.")] = False,
    parameter: Annotated[
        list[str] | None,
        typer.Option("-p", "--parameter", metavar="NAME VALUE", help="Set a chapter's parameter."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("reproduced"),
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. Default: all cores.")] = None,
) -> None:
    """Execute chapters, and write them with their figures as PNG and PDF."""
    from mnlnb.reproduce import ChapterError, choose_parameters, execute, find_chapters

    failed = False
    with plain_errors():
        given = {}
        for pair in parameter or ():
            name, has_value, given[name] = pair.partition("=")
            if not has_value:
                raise ValueError(f"parameter {name!r} needs a value")
        plan = choose_parameters(find_chapters(chapters or ()), full, given, jobs)
        for source, parameters in plan.items():
            began = time.perf_counter()
            try:
                figures = sum(path.suffix == ".png" for path in execute(source, parameters, out))
            except ChapterError as error:
                typer.echo(f"error: {error}", err=True)
                failed = True
            else:
                seconds = time.perf_counter() - began
                typer.echo(f"{out / source.stem}.ipynb: {figures} figures, {seconds:.0f} s")
    raise typer.Exit(int(failed))
