"""Strings, transcripts and message lists, reduced to a prompt and responses in plain text."""

import json
import os
import re
from typing import Any

Turn = tuple[str, str]  # the speaker and the text
_SPEAKERS = {"human": "User", "gpt": "Assistant", "bot": "Assistant", "model": "Assistant"}


def turns(value: Any, speaker: str) -> list[Turn]:
    """A text, a message or a list of them. A bare text is said by `speaker`."""
    if isinstance(value, list):
        return [turn for item in value for turn in turns(item, speaker)]
    if isinstance(value, dict):
        key = next((key for key in ("content", "value", "text", "response") if key in value), None)
        if key is None:
            raise ValueError(f"a message needs `content` or `value`, but has {', '.join(value)}")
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
    start = os.path.commonprefix(sides)
    if mark := re.match(r"(?s)(.*)\nAssistant:", start):
        return mark[1].strip(), [side[mark.end() :].lstrip(" ") for side in sides]
    cut = max(start.rfind(" "), start.rfind("\n")) + 1
    return start[:cut].rstrip(), [side[cut:] for side in sides]
