"""The optional packages."""

import importlib
from typing import Any


def lm_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise ValueError(f'this needs {name}; in the checkout, run: pip install ".[lm]"') from None
