"""Strings, transcripts and message lists, reduced to a prompt and responses in plain text."""

import ast
import json
import re
import warnings
from bisect import bisect_left
from contextlib import suppress
from typing import Any

Turn = tuple[str, str]  # the speaker and the text
_SPEAKERS = {"human": "User", "gpt": "Assistant", "bot": "Assistant", "model": "Assistant"}
TEXT_KEYS = "content", "value", "text", "response"
_MESSAGE_LIST = re.compile(r"""\[\s*\{\s*["'](role|content|from)["']\s*:""")
_ITEM_END = re.compile(r"""('(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?|[}\d.])(\s+(?=[-'"{\d]))?""")


def parsed(cell: Any) -> Any:
    """The list or object that a text spells in JSON or as pandas prints it, or else the cell."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        # NumPy prints no commas, and Python would join ['a' 'b'] into one text.
        source = _ITEM_END.sub(lambda end: end[1] + ("," if end[2] else ""), cell)
        failures = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(source)))  # only what JSON can hold
    return cell


def is_chat(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(is_chat, value))
    keys = set(value) if isinstance(value, dict) else set()
    return keys >= {"role", "content"} or keys >= {"from", "value"}


def unpacked(cells: list[Any]) -> list[Any]:
    """The messages that the cells spell, if they all do: a response in JSON is otherwise text."""
    values = list(map(parsed, cells))
    if all(map(is_chat, values)):
        return values
    if len(cells) == 2 and all(
        _MESSAGE_LIST.match(value) if isinstance(value, str) else is_chat(value) for value in values
    ):
        raise ValueError("a message list is broken: it is not JSON, or a spreadsheet cut it short")
    return cells


def rounds(prompt: Any, cells: list[Any]) -> list[list[Turn]]:
    """Each side of Kaggle's Arena form, where all three cells list a text a round; else []."""
    if not isinstance(asked := parsed(prompt), list):
        return []
    lists = [asked, *map(parsed, cells)]
    if not all(isinstance(said, list) and len(said) == len(asked) for said in lists):
        return []
    if not all(isinstance(text, str | None) for said in lists for text in said):
        return []

    def dialogue(said: list[str]) -> list[Turn]:
        pairs = zip(asked, said, strict=True)
        return [turn for q, answer in pairs for turn in (("User", q or ""), ("Assistant", answer))]

    return [[] if None in said else dialogue(said) for said in lists[1:]]


def turns(value: Any, speaker: str) -> list[Turn]:
    """A text, a message or a list of them. A bare text is said by `speaker`."""
    if isinstance(value, list):
        return [turn for item in value for turn in turns(item, speaker)]
    if isinstance(value, dict):
        key = next((key for key in TEXT_KEYS if key in value), None)
        if key is None:
            raise ValueError(f"a message needs `content` or `value`, but has {list(value)}")
        role = str(value.get("role") or value.get("from") or speaker).lower()
        said = "\n".join(text for _, text in turns(value[key], role))
        return [(_SPEAKERS.get(role, role.capitalize()), said)]
    if value is None:
        return []
    return [(speaker, value if isinstance(value, str) else json.dumps(value, default=str))]


def as_text(conversation: list[Turn]) -> str:
    """One turn is its text, and several are a transcript."""
    if len(conversation) == 1:
        return conversation[0][1]
    return "\n\n".join(f"{speaker}: {text}" for speaker, text in conversation)


def split_messages(prompt: list[Turn], sides: list[list[Turn]]) -> tuple[str, list[str]]:
    """Move the turns that all sides begin with into the prompt, unless it has them already."""
    common = 0
    while all(common < len(side) - 1 and side[common] == sides[0][common] for side in sides):
        common += 1
    start = sides[0][:common]
    said = {text.strip() for _, text in start}
    context = [turn for turn in prompt if turn[1].strip() not in said] + start
    return as_text(context), [as_text(side[common:]) for side in sides]


def split_texts(sides: list[str]) -> tuple[str, list[str]]:
    """The prompt is the common start: up to the last "Assistant:" in it, or else its last space."""
    low, high = min(sides), max(sides)  # what these two share, all share
    start = low[: bisect_left(range(len(low)), True, key=lambda i: low[: i + 1] != high[: i + 1])]
    if mark := re.match(r"(?s)(.*)\nAssistant:", start):
        return mark[1].strip(), [side[mark.end() :].lstrip(" ") for side in sides]
    cut = max(start.rfind(" "), start.rfind("\n")) + 1
    return start[:cut].rstrip(), [side[cut:] for side in sides]
