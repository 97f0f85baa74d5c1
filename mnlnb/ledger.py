"""The results of finished tasks, from which `mnlnb reproduce --resume` goes on.

The folder is named for the chapter's code, its parameters, the library and the installed packages.
A file in it is named for the data that its task can reach, and lists the user's own modules.
Whatever is missing, stale or damaged is simply worked out again.
"""

import hashlib
import io
import pickle
import zlib
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import joblib
import numpy as np

from mnlnb.provenance import file_digest


class Ledger:
    """The entries of one call of `each`. `work` is its function and its cases."""

    def __init__(self, folder: str, work: Any) -> None:
        stream = io.BytesIO()
        _Describer(stream).dump(work)
        self._folder = Path(folder, hashlib.sha256(stream.getvalue()).hexdigest()[:24])

    def write(self, index: int, result: Any, modules: dict[str, str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        entry = zlib.compress(cloudpickle.dumps((result, modules)), 1)  # with a checksum
        (self._folder / str(index)).write_bytes(entry)

    def read(self) -> dict[int, Any]:
        results = {}
        for path in self._folder.glob("[0-9]*"):
            try:
                result, modules = _PlainData(io.BytesIO(zlib.decompress(path.read_bytes()))).load()
                if all(file_digest(file) == then for file, then in modules.items()):
                    results[int(path.name)] = result
            except (OSError, ValueError, zlib.error, pickle.UnpicklingError):
                continue
        return results


class _Describer(cloudpickle.Pickler):
    """Pickles equal work to equal bytes in every process. The bytes are hashed, never loaded."""

    def persistent_id(self, obj: Any) -> bytes | None:
        if isinstance(obj, (str, np.generic, np.dtype)):  # by value, whether or not it is shared
            return repr(obj).encode()
        if isinstance(obj, (set, frozenset)):
            return repr(sorted(map(repr, obj))).encode()
        if type(obj) is np.ndarray and not obj.dtype.hasobject:
            return joblib.hash(obj).encode()
        if isinstance(obj, CodeType):  # its file name holds the kernel's process number
            return f"{obj.co_qualname} {obj.co_firstlineno} {obj.co_code!r}".encode()
        return None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj.__module__ == "__main__":  # or it gets a random name
            members = {name: value for name, value in vars(obj).items() if name not in _CACHES}
            return str, (obj.__qualname__,), (obj.__bases__, members)
        return super().reducer_override(obj)


_CACHES = {"__slotnames__", "_abc_impl"}  # which Python adds to a class as it is used


class _PlainData(pickle.Unpickler):
    """Loads numbers, text, arrays and containers of them, and so never runs a file's code."""

    def find_class(self, module: str, name: str) -> Any:
        parts = {"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"}
        if module in ("numpy", "numpy._core.multiarray", "numpy._core.numeric") and name in parts:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
