"""`mnlnb reproduce` at the quick size, on one process and on all, and at the full size."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.timing import MNLNB, memory_while

BUILD = Path(__file__).parents[1] / "build"


def _reproduce(out: Path, *words: str) -> dict[str, tuple[float, float]]:
    """Each chapter's seconds and peak MiB, from one command. A chapter ends with its manifest."""
    shutil.rmtree(out, ignore_errors=True)
    samples = list(memory_while(psutil.Popen([*MNLNB, "reproduce", "--out", out, *words])))
    found, began = {}, samples[0][0]
    for path in sorted(out.glob("*.manifest.json")):
        ended = path.stat().st_mtime
        peak = max(mib for when, mib in samples if began <= when <= ended)
        found[json.loads(path.read_text())["chapter"]], began = (ended - began, peak), ended
    seconds, peaks = zip(*found.values(), strict=True)
    return found | {"all": (sum(seconds), max(peaks))}


def chapters(pairs: str | None = None) -> Iterator[dict]:
    """`pairs` is a local file for chapter 07, which otherwise downloads UltraFeedback."""
    serial, quick = _reproduce(BUILD / "quick", "--jobs", "1"), _reproduce(BUILD / "quick")
    full = _reproduce(BUILD / "full", "--full", *(("-p", "data", pairs) if pairs else ()))
    for name in quick:
        times = {"serial_s": serial[name][0], "quick_s": quick[name][0], "full_s": full[name][0]}
        yield {"chapter": name, **times, "quick_mib": quick[name][1], "full_mib": full[name][1]}
