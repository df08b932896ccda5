"""Which of litellm's routes reach the transport, as the table in docs/sdks.md has it."""

import pytest
from drivers import ask
from support.bodies import in_turn, sends
from tables import names_in, table

NEEDS_HANDLER = {
    route: row["guarded by"] == "a handler"
    for row in table("docs/sdks.md", "litellm")
    for route in names_in(row["routes"])
}
BEDROCK = {
    "model": "bedrock/anthropic.claude-3-haiku-20240307-v1:0",
    # With these, boto does not go looking for credentials.
    "aws_region_name": "us-east-1",
    "aws_access_key_id": "id",
    "aws_secret_access_key": "key",
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("route", NEEDS_HANDLER)
def test_a_route(route, is_async, stream, recipe, serve):
    # A refusal reads the same in every dialect.
    handle = in_turn(sends(b'{"error": {}}', status=400, content_type="application/json"))
    url = serve(handle).url

    def attempt(has_handler):
        names = recipe("litellm", url)
        options = {"model": f"{route}/m", "api_base": url, "api_key": "key", "max_retries": 0}
        if route == "bedrock":
            options |= BEDROCK
        if has_handler:
            options["client"] = names["async_handler" if is_async else "handler"]
        handle.seen.clear()
        with pytest.raises(Exception, match="litellm"):
            ask("litellm-openai", names, is_async, stream, **options)
        if not handle.seen:
            return "unsent"
        return "guarded" if names["transports"][is_async].status() else "unguarded"

    expected = ("unguarded", "guarded") if NEEDS_HANDLER[route] else ("guarded", "unsent")
    assert (attempt(has_handler=False), attempt(has_handler=True)) == expected
