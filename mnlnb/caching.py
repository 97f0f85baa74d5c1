"""Numba's cache of compiled code, made optional: it only saves time, so it must never fail."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            with suppress(OSError):
                self.flush()  # the index is written first, and may now name an old source's code


def cached(kernel: Any) -> Any:
    """As `cache=True`, but a full disk or a read-only install only means compiling again."""
    if hasattr(kernel, "py_func"):  # it is a plain function under NUMBA_DISABLE_JIT
        with suppress(RuntimeError):  # there is no folder that can be written
            kernel._cache = _OptionalCache(kernel.py_func)
    return kernel
