import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import config

import mnlnb

CALLER = """
import numpy as np
from mnlnb import kernels

@kernels.compiled
def square(x):
    return kernels.dot(x, x)

print(square(np.ones(2)))
"""


@pytest.mark.skipif(config.DISABLE_JIT, reason="there is no cache without the compiler")
def test_editing_a_shared_kernel_recompiles_its_callers_in_other_files(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(mnlnb.__file__).parent, tmp_path / "mnlnb", ignore=ignored)
    (tmp_path / "caller.py").write_text(CALLER)
    command = [sys.executable, tmp_path / "caller.py"]
    assert float(subprocess.check_output(command)) == 2
    source = (package / "kernels.py").read_text()
    (package / "kernels.py").write_text(source.replace("+= x[j] * y[j]", "+= 3 * x[j] * y[j]"))
    assert float(subprocess.check_output(command)) == 6
