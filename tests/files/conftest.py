import pytest

from disen.cli import main


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return what it printed."""

    def run(command):
        status = main(command.split() if isinstance(command, str) else [*map(str, command)])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def run_failing(capsys):
    """Run a command that must fail, and return its one line."""

    def run_failing(command):
        assert main([*command.split(), "--quiet"]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_failing


@pytest.fixture
def anndata():
    return pytest.importorskip("anndata", reason="anndata needs h5py, which 3.15 lacks")


@pytest.fixture
def pbmc_file(anndata, data_directory):
    return data_directory / "files" / "10x_pbmc68k_reduced.h5ad"
