"""The HTML book: `python -m book` builds it into build/book from the stored notebooks."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
