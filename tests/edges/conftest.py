import pytest

from turnmeter.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command at 80 columns. Bytes among the arguments stand for a file that holds them."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*args):
        args = list(args)
        for index, arg in enumerate(args):
            if isinstance(arg, bytes):
                args[index] = tmp_path / f"input{index}"
                args[index].write_bytes(arg)
        return main([*map(str, args)]), *capsys.readouterr()

    return run
