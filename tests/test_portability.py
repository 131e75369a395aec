"""Tests of the code that depends on the operating system or the CPU."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from disen import _core

# The first import loads the dependencies, which choose their modules by `sys.platform`.
IMPORT_WITHOUT_POSIX = """
import importlib, mmap, os, pkgutil, signal, sys
import disen

names = [
    module.name
    for module in pkgutil.walk_packages(disen.__path__, "disen.")
    if module.name != "disen.__main__"
]
modules = [importlib.import_module(name) for name in names]
for name in "fcntl grp posix pty pwd readline resource syslog termios tty".split():
    sys.modules[name] = None
for module, attributes in [
    (os, "fork getuid register_at_fork sched_getaffinity statvfs sysconf uname"),
    (signal, "SIGALRM SIGHUP SIGKILL SIGPIPE"),
    (mmap, "MAP_PRIVATE MAP_SHARED"),
]:
    for attribute in attributes.split():
        vars(module).pop(attribute, None)
for module in modules:
    if module.__file__.endswith(".py"):
        importlib.reload(module)
disen._utils.memory.check_memory(2**27, "The test", "")
print(*names)
"""
X86_64_V3_FEATURES = (
    "pni ssse3 sse4.1 sse4.2 popcnt cx16 lahf-lm "
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
)

requires_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def test_every_module_imports_without_posix_interfaces():
    output = subprocess.check_output(
        [sys.executable, "-c", IMPORT_WITHOUT_POSIX], text=True
    )
    assert {"disen._core", "disen.cli.signals"} <= set(output.split())


@requires_x86_64
def test_x86_64_level_agrees_with_numpy():
    extensions = np.show_config("dicts")["SIMD Extensions"]
    supported = extensions["baseline"] + extensions.get("found", [])
    expected = max((level for level in (3, 4) if f"X86_V{level}" in supported), default=1)
    assert _core.cpu.get_x86_64_level() == expected


@requires_x86_64
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_each_missing_feature_disables_x86_64_v3(tmp_path):
    source, program = tmp_path / "level.c", tmp_path / "level"
    header = Path(__file__).parents[1] / "disen/_core/cpu.h"
    # The program skips the C library's startup, which itself depends on these features.
    source.write_text(
        f'#include "{header}"\n'
        'void _start(void) { __asm__("syscall" : : "a"(60), "D"(detect_x86_64_level())); }'
    )
    flags = ["-static", "-nostdlib", "-fno-stack-protector"]
    subprocess.run(["cc", *flags, source, "-o", program], check=True)

    def get_level(cpu_model):
        return subprocess.run(["qemu-x86_64", "-cpu", cpu_model, program]).returncode

    assert get_level("max,-avx512f") == 3
    levels = {name: get_level(f"max,-{name}") for name in X86_64_V3_FEATURES.split()}
    assert levels == dict.fromkeys(levels, 1)
