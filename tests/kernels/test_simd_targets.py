"""Tests of SIMD target selection."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from disen import _core


def get_target_on_import(disen_simd):
    return subprocess.run(
        [sys.executable, "-c", "from disen import _core; print(_core.simd_target)"],
        env=os.environ | {"DISEN_SIMD": disen_simd},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.strip()


def test_import_selects_fastest_target_unless_overridden():
    assert get_target_on_import("") == _core.get_simd_targets()[-1]
    assert get_target_on_import("baseline") == "baseline"


def test_unknown_target_raises():
    with pytest.raises(ValueError, match="DISEN_SIMD is 'avx9'"):
        _core.set_simd_target("avx9")


def test_each_target_loads_its_own_modules(simd_target):
    assert Path(_core.routing.__file__).parent.name == simd_target


def test_loading_kernels_does_not_enable_flush_to_zero(simd_target):
    assert np.float32(1e-38) / np.float32(100) > 0
