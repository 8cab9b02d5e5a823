"""Sharing the suite between cores."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Set before NumPy loads, and inherited by workers and notebook kernels.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", MPLBACKEND="Agg")


def pytest_xdist_auto_num_workers(config):
    """Work is shared out by file, so one file needs no workers."""
    one_file = len(config.args) == 1 and not Path(config.args[0]).is_dir()
    return 0 if one_file else min(4, os.cpu_count() or 1)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Fill numba's cache before the workers start, or each would compile the same kernels."""
    if session.config.pluginmanager.has_plugin("dsession"):
        # A failure here is left for the tests to report.
        subprocess.run([sys.executable, "-W", "ignore", Path(__file__).with_name("compile_kernels.py")], check=False)
