import string
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import HashingVectorizer

from mnlnb.preferences.hashing import hash_words

SPACES = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


@pytest.mark.parametrize("buckets", [512, 4099])
@pytest.mark.parametrize(
    "alphabet", ["ab ", "abcdefg.,  \n", string.printable + "\0\x1cé字😀\ud800"]
)
def test_buckets_and_distinct_words_are_scikit_learn_s_and_python_s(alphabet, buckets):
    rng = np.random.default_rng(0)
    texts = ["", " ", "a", "a a", "a" * 99, "a b" * 9, "!a", "a!"]
    for length in rng.integers(300, size=60):
        texts.append("".join(alphabet[i] for i in rng.integers(len(alphabet), size=length)))
    words = [text.encode(errors="replace").translate(SPACES).split() for text in texts]
    theirs = HashingVectorizer(
        analyzer=lambda each: [*each, *map(b" ".join, pairwise(each))],
        n_features=buckets,
        binary=True,
        alternate_sign=False,
        norm=None,
    )
    marks, distinct = hash_words(texts, buckets)
    assert_array_equal(marks, theirs.transform(words).toarray())
    assert_array_equal(distinct, [len(set(each)) / max(len(each), 1) for each in words])


def test_the_commands_start_without_scikit_learn_or_pandas():
    code = "import sys, mnlnb.preferences.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "pandas"} & set(loaded)
