"""The programs that `make operate` installs."""

import os
from pathlib import Path


def program(name):
    directory = os.environ.get("OPERATE_DIR")
    assert directory, "OPERATE_DIR is not set: run this test with `make operate`"
    return str(Path(directory) / "bin" / name)
