"""What the columns of a preference table mean."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mnlnb.preferences.conversations import (
    parsed,
    rounds,
    split_messages,
    split_texts,
    turns,
    unpacked,
)
from mnlnb.preferences.tables import Row

PROMPTS = (
    "prompt",
    "conversations",
    "question",
    "instruction",
    "query",
    "messages",
    "context",
    "input",
)
PAIRS = (
    ("chosen", "rejected"),
    ("response_a", "response_b"),
    ("response_0", "response_1"),
    ("conversation_a", "conversation_b"),
)
LISTS = "completions", "responses", "candidates", "response"
ONE_HOT = {"winner_model_a": 1.0, "winner_model_b": 0.0, "winner_tie": 0.5}
LABELS = "winner", "better_response_id", "probability_a", *ONE_HOT
SCORES = "overall_score", "score", "rating", "reward"
ROLES = *PROMPTS, "system", *(name for pair in PAIRS for name in pair), *LISTS, *LABELS, "scores"
WANTED = (
    "chosen + rejected; response_a + response_b (+ winner, probability_a, or winner_model_a + "
    "winner_model_b); response_0 + response_1 (+ better_response_id); or completions"
)
WINNERS = {
    **dict.fromkeys(["a", "model_a", "response_a", "first", "left"], 1.0),
    **dict.fromkeys(["b", "model_b", "response_b", "second", "right"], 0.0),
    **dict.fromkeys(["tie", "tie_bothbad", "both_bad", "both_good", "draw", "equal"], 0.5),
}


def plain(name: Any) -> str:
    """ "Response A", "response-a" and "responseA" are all response_a."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def number(name: str, value: Any) -> float | None:
    """A label or score as people type it: 1, "1.0", "0,5" or TRUE. Blank or NA gives None."""
    text = str(value).strip().lower()
    if is_blank(value) or text in ("na", "n/a", "nan", "null"):
        return None
    try:
        result = float({"true": "1", "false": "0"}.get(text, text.replace(",", ".")))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{name} is {str(value)[:40]!r}, not a number")
    return result


def found_columns(names: Sequence[str]) -> str:
    """For a message. The first line of a file that is no table may be of any length."""
    more = f" and {len(names) - 50:,} more" if len(names) > 50 else ""
    return f"found the columns {', '.join(repr(name[:80]) for name in names[:50])}{more}"


class Layout:
    """Finds each role's column among `names`. `columns` maps a role to a column of another name."""

    def __init__(self, names: Iterable[str], columns: Mapping[str, str]) -> None:
        names = list(names)
        found = found_columns(names)
        self.column = {plain(name): name for name in names}
        for name in names:
            if (other := self.column[plain(name)]) != name and plain(name) in ROLES:
                raise ValueError(f"{name!r} and {other!r} could both be the {plain(name)} column")
        named = {role: self.column.get(plain(name)) for role, name in columns.items()}
        for role, column in named.items():
            if column is None and role not in LABELS:
                raise ValueError(f"there is no column {columns[role]!r}; {found}")
        self.column = {
            role: name for role, name in self.column.items() if name not in named.values()
        }
        self.column |= {role: name for role, name in named.items() if name is not None}

        options = [*PAIRS, *((role,) for role in LISTS)]
        options.sort(key=lambda roles: not named.keys() & roles)  # what the user named comes first
        self.sides = next((roles for roles in options if self.column.keys() >= set(roles)), ())
        if not self.sides:
            raise ValueError(
                f"unknown layout: {found}, but wanted {WANTED}. "
                "To name yours, give --column ROLE=NAME"
            )
        self.prompts = [role for role in PROMPTS if role in self.column][:1]
        if self.prompts == ["instruction"] and "input" in self.column:
            self.prompts.append("input")
        self.labels = [
            role
            for role in LABELS
            if role in self.column and (role in named or not named.keys() & LABELS)
        ]
        usual = "better_response_id" if self.sides == PAIRS[2] else "winner"
        wanted = next((columns[role] for role in LABELS if role in columns), usual)
        self.blank = {} if self.labels else {wanted: ""}

    def get(self, row: Row, role: str) -> Any:
        return row[self.column[role]] if role in self.column else None

    def candidates(self, row: Row) -> list[Any]:
        cells = [self.get(row, role) for role in self.sides]
        if len(cells) == 2 or self.sides == ("response",):
            return unpacked(cells)
        if not isinstance(items := [] if is_blank(cells[0]) else parsed(cells[0]), list):
            raise ValueError(f"{self.column[self.sides[0]]} must be a list, in JSON if it is text")
        return items

    def texts(self, row: Row, cells: list[Any]) -> tuple[str, list[str]] | None:
        """The prompt and the `candidates` as texts, or None if one of those is missing."""
        given = [self.get(row, role) for role in self.prompts if not is_blank(self.get(row, role))]
        if self.sides == PAIRS[1] and given and (sides := rounds(given[0], cells)):
            given = []
        else:
            sides = [[] if cell != cell else turns(cell, "Assistant") for cell in cells]
        if not all(sides) or all(map(is_blank, cells)):
            return None
        prompt = turns("\n\n".join(map(str, given)) if len(given) > 1 else unpacked(given), "User")
        if not is_blank(system := self.get(row, "system")):
            prompt = turns(system, "System") + prompt
        if not prompt and self.sides == PAIRS[0] and all(isinstance(cell, str) for cell in cells):
            return split_texts(cells)
        return split_messages(prompt, sides)

    def scores(self, row: Row, items: list[Any]) -> list[float | None]:
        """One for each of the `candidates` in a list of completions."""
        if is_blank(given := parsed(self.get(row, "scores"))):
            fields = [item if isinstance(item, dict) else {} for item in items]
            given = [next((each[key] for key in SCORES if key in each), None) for each in fields]
        if not isinstance(given, list) or len(given) != len(items):
            raise ValueError(f"scores must be a list of {len(items)}, one for each response")
        return [number("a score", value) for value in given]

    def label(self, row: Row) -> float | None:
        """The chance that the first of a pair is preferred, or None if the row does not say."""
        if self.sides == PAIRS[0]:
            return 1.0
        values = {role: self.get(row, role) for role in self.labels}
        hot = [number(role, values.pop(role)) or 0 for role in ONE_HOT if role in values]
        said = {self._one_label(row, role, v) for role, v in values.items() if not is_blank(v)}
        if any(hot):
            if sorted(hot)[::-1] != [1] + [0] * (len(hot) - 1):
                raise ValueError(f"exactly one of the winner columns must be 1, not {hot}")
            said.add(ONE_HOT[[role for role in self.labels if role in ONE_HOT][hot.index(1)]])
        if len(said := said - {None}) > 1:
            raise ValueError(f"the columns {', '.join(self.labels)} disagree")
        return said.pop() if said else None

    def _one_label(self, row: Row, role: str, value: Any) -> float | None:
        word, name = plain(value), self.column[role]
        if role != "probability_a":
            rivals = self.get(row, "model_a") != self.get(row, "model_b")
            sides = zip(self.sides, ("model_a", "model_b"), (1.0, 0.0), strict=True)
            for side, model, label in sides:
                names_model = rivals and word not in WINNERS and value == self.get(row, model)
                if word == plain(self.column[side]) or names_model:
                    return label
            if word in WINNERS:
                return WINNERS[word]
            if role == "winner" and self.sides != PAIRS[2] and word not in ("na", "n_a", "nan"):
                raise ValueError(
                    f"{name} is {str(value)[:40]!r}, not a, b or tie. If it is a number, give "
                    f"--column better_response_id={name} (0 prefers the first) or "
                    f"--column probability_a={name} (1 prefers the first)"
                )
        amount = number(name, value)
        if amount is None:
            return None
        if role == "probability_a" and 0 <= amount <= 1:
            return amount
        if role != "probability_a" and amount in (0, 0.5, 1):
            return 1 - amount
        allowed = "in [0, 1]" if role == "probability_a" else "0, 1 or tie"
        raise ValueError(f"{name} is {value!r}, but must be {allowed}")
