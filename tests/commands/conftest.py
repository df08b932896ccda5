import os

import pytest
from support.checks import ROOT, python


@pytest.fixture
def start(tmp_path):
    """Runs Python in a folder of its own."""

    def start(*arguments, path=(), **options):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *path]))}
        return python(*arguments, cwd=tmp_path, env=environment, **options)

    return start
