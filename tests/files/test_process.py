"""The command as a process: exceptions, signals, standard streams and imports."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from disen._utils.errors import InputError, InputTypeError
from disen.cli import main
from disen.cli.backends import LocalBackend
from disen.cli.flags import replace_parameters_with_flags

from .examples import write_node_tables
from .test_commands import read_outputs

EMBED = "embed nodes.csv --max-iter 20 --no-report --overwrite"
INTERRUPT_AT_IMPORT = """
import runpy, signal, sys

def interrupt_at_numpy(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_at_numpy)
runpy.run_module("disen", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def node_tables():
    write_node_tables()


@pytest.fixture(params=["SIGINT", "SIGTERM", "SIGHUP"])
def termination_signal(request):
    """A signal that fails the test, instead of ending pytest, if `main` leaves it alone."""

    def fail_test(*_):
        pytest.fail(f"main did not handle {request.param}")

    member = signal.Signals[request.param]
    previous_handler = signal.signal(member, fail_test)
    yield member
    assert signal.signal(member, previous_handler) is fail_test


def patch_fit_to_raise(monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(LocalBackend, "fit_embedding", raise_error)


@pytest.mark.parametrize("error_type", [InputError, InputTypeError, OSError, MemoryError])
def test_user_error_prints_one_line(monkeypatch, run_failing, error_type):
    patch_fit_to_raise(monkeypatch, error_type("first\npass `n_pca=`"))
    assert run_failing(EMBED) == "disen: first pass --n-pca"


@pytest.mark.parametrize(
    "error_type", [ValueError, TypeError, KeyError, ModuleNotFoundError]
)
def test_defect_propagates_with_its_traceback(monkeypatch, error_type):
    patch_fit_to_raise(monkeypatch, error_type("a defect"))
    with pytest.raises(error_type, match="a defect"):
        main(EMBED.split())


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("`use_rep=`", "--use-rep"),
        ('`weight="none"`', "--weight none"),
        ('`ignore=["age"]`', "--ignore age"),
        ("`header=True`", "--header"),
        ("`header=False`", "--no-header"),
        ("`learn_factors=False`", "no --learn-factors"),
        ("`graph=`", "--edges"),
        ("`callback=`", "`callback=`"),
    ],
)
def test_parameters_are_translated_to_flags(span, expected):
    assert replace_parameters_with_flags(f"Pass {span}.") == f"Pass {expected}."


def test_signal_during_fit_keeps_previous_outputs(
    run, monkeypatch, capsys, termination_signal
):
    def interrupt_fit(*_):
        try:
            signal.raise_signal(termination_signal)
        except KeyboardInterrupt:  # as an extension module does during its import
            raise ImportError("initialization failed") from None

    run(EMBED)
    previous_outputs = read_outputs()
    monkeypatch.setattr(LocalBackend, "fit_embedding", interrupt_fit)
    assert main(EMBED.split()) == 128 + termination_signal
    assert capsys.readouterr().err == f"disen: Interrupted by {termination_signal.name}.\n"
    assert read_outputs() == previous_outputs


def test_signal_during_write_completes_the_outputs(run, monkeypatch, termination_signal):
    run(f"{EMBED} --out expected")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(termination_signal))
    assert main(EMBED.split()) == 128 + termination_signal
    assert read_outputs() == read_outputs("expected")


def test_ignored_signal_stays_ignored(run, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert "Wrote embedding.csv" in run(EMBED)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


def test_sigint_during_imports_prints_no_traceback():
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPT_AT_IMPORT, *EMBED.split()], capture_output=True
    )
    assert (process.returncode, process.stderr) == (-signal.SIGINT, b"")


def test_closed_pipe_loses_no_output_file():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        command = [sys.executable, "-m", "disen", *EMBED.split()]
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0
    assert set(read_outputs()) == {"embedding.csv", "model.npz"}


def test_missing_standard_streams_lose_no_output_file(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(EMBED.split()) == 0
    assert Path("result/embedding.csv").exists()


def test_public_names_are_lazy_and_load_no_optional_dependency():
    script = """
import sys, disen, disen.cli
assert "numpy" not in sys.modules and set(disen.__all__) <= set(dir(disen))
assert not hasattr(disen, "absent") and not hasattr(disen, "__main__")
from disen import *
optional = {"numba", "matplotlib", "optuna", "pooch", "torch", "duckdb", "plotly"}
assert not optional & set(sys.modules)
assert disen.plot.plot_layout and disen.io.read_table
assert all(getattr(disen, name).__name__.endswith(name) for name in disen.__all__)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
