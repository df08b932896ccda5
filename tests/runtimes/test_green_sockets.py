import pytest
from support.checks import posix_only, python


@posix_only
@pytest.mark.parametrize(
    ("order", "layer"),
    [("before", "memory"), ("before", "socket"), ("after", "socket"), ("sockets-only", "tcp")],
)
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_guarded_socket_cooperates_and_any_thread_can_end_it(
    library, order, layer, authority, tmp_path
):
    files = authority.write(tmp_path)
    assert python("-m", "scripts.green_sockets", library, order, layer, *files).stdout == "ok\n"
