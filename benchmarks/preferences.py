"""`mnlnb fit` as a user runs it, on generated pairs about as long as UltraFeedback's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# Linux counts a parent's memory in its child's peak, so the child reports its own.
PROGRAM = """
import atexit, re, sys
from pathlib import Path
from mnlnb.cli import app
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
atexit.register(lambda: print(peak()))
app(sys.argv[1:])
"""


def write_pairs(path: Path, pairs: int) -> None:
    """Prompts of 100 words and responses of 20 to 380, from a vocabulary with Zipf's law."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(20_000)]
    corpus = " ".join(
        words[i % len(words)] + rng.choice(["", ",", ".\n"], p=[0.9, 0.05, 0.05])
        for i in rng.zipf(1.2, 200_000)
    )
    with path.open("w") as file:
        for _ in range(pairs):
            starts, sizes = (
                rng.integers(len(corpus) - 2400, size=3),
                [600, *rng.integers(120, 2280, 2)],
            )
            texts = (
                corpus[start : start + size] for start, size in zip(starts, sizes, strict=True)
            )
            print(
                json.dumps(dict(zip(("prompt", "chosen", "rejected"), texts, strict=True))),
                file=file,
            )


def _fit(pairs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_pairs(Path(folder, "pairs.jsonl"), pairs)
        command = [sys.executable, "-c", PROGRAM, "fit", "pairs.jsonl", "--model", "model.npz"]
        settings, began = os.environ | {"OPENBLAS_NUM_THREADS": "1"}, time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
        return time.perf_counter() - began, int(done.stdout.split()[-1]) / 1024


def fit_command() -> Iterator[dict]:
    """Start-up is the time to fit a single pair."""
    start_up = min(_fit(1)[0] for _ in range(3))
    for pairs in 4_000, 400_000:
        seconds, peak = _fit(pairs)
        yield {
            "pairs": pairs,
            "seconds": seconds,
            "start_up": start_up,
            "pairs_per_second": pairs / (seconds - start_up),
            "peak_mib": peak,
        }
