import json
import sys

import pytest

from hushgrid.main import main


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process. Return its JSON, its output, or its complaint."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["hushgrid", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert (exit.value.code or 0) == status, out + err
        return json.loads(out) if "--json" in arguments and not status else out + err

    return run


@pytest.fixture
def refused(command):
    return lambda *arguments: command(*arguments, status=2)
