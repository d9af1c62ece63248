import json

import pytest


@pytest.fixture
def verify(cli, tmp_path):
    """Checks the text of a Verilog file. Returns the status, and the JSON or else the message."""

    def run(text, flags, *more, command="dot"):
        (tmp_path / "unit.v").write_text(text)
        status, out, err = cli(f"verify {command} unit.v --json {flags}", *more)
        return status, json.loads(out) if out else err

    return run
