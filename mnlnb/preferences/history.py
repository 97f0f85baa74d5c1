"""Which labelled pairs a model has learned from, at 8 bytes each and with none of their text."""

from array import array
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from mnlnb.preferences.encoders import tidy
from mnlnb.preferences.reader import Preference

_LABEL_BITS = 8


def fingerprint(pair: Preference) -> int:
    """A hash of the texts, then the label in the low bits. The order of the sides is ignored."""
    first, second, label = tidy(pair.first), tidy(pair.second), round(200 * (pair.label or 0))
    if first > second:
        first, second, label = second, first, 200 - label
    text = "\0".join((tidy(pair.prompt), first, second)).encode(errors="replace")
    return int.from_bytes(blake2b(text, digest_size=7).digest()) << _LABEL_BITS | label


def texts_only(mark: int) -> int:
    return mark >> _LABEL_BITS


class History:
    """Sorts one pass over some records into old and new, given the sorted `known` fingerprints.

    Copies count: if three people gave one pair the same label and two are known, one is new.
    """

    def __init__(self, known: NDArray[np.uint64]) -> None:
        self._known, self._met, self._new = known, np.zeros(len(known), np.uint32), array("Q")

    def is_new(self, pair: Preference) -> bool:
        mark = fingerprint(pair)
        first = self._known.searchsorted(np.uint64(mark))
        if first < len(self._known):
            copy = first + self._met[first]
            if copy < len(self._known) and self._known[copy] == mark:
                self._met[first] += 1
                return False
        self._new.append(mark)
        return True

    def has_texts(self, pair: Preference) -> bool:
        """Whether the pair is known, under any label."""
        texts = texts_only(fingerprint(pair))
        first = self._known.searchsorted(np.uint64(texts << _LABEL_BITS))
        return bool(first < len(self._known) and texts_only(int(self._known[first])) == texts)

    def merged(self) -> NDArray[np.uint64]:
        marks = np.concatenate([self._known, np.frombuffer(self._new, np.uint64)])
        marks.sort()
        return marks
