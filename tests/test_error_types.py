"""What tools can learn from the errors' annotations."""

import typing

import pytest

import httpx_liveness as hl
from httpx_liveness._errors import make_error


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
@pytest.mark.parametrize("kind", hl.LivenessError.__subclasses__())
def test_the_hints_resolve(kind, library):
    raised = type(make_error(kind.outcome, library, "message", None))
    assert typing.get_type_hints(kind)["call"] is hl.CallStatus
    assert typing.get_type_hints(raised)["call"] is hl.CallStatus
