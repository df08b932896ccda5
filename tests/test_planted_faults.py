"""`python -m benchmarks.planted` is too slow for every run, so this keeps its faults in date."""

import runpy

import pytest
from support.checks import ROOT

FAULTS = runpy.run_path(str(ROOT / "benchmarks/planted.py"))["FAULTS"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.story)
def test_it_still_applies_to_the_source(fault):
    compile(fault.planted(), fault.file, "exec")
