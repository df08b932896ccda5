"""Runs inside gVisor, with the provider. Prints how each client's calls ended."""

import json

from support.clients import KINDS, Client

from httpx_liveness.testing import FaultyProvider


def outcome(kind, behaviour, stall_timeout):
    with (
        FaultyProvider(behaviour) as provider,
        Client(kind, stall_timeout=stall_timeout, max_call_seconds=5) as client,
    ):
        return type(client.start(provider.url).exception()).__name__


if __name__ == "__main__":
    cases = {"silence": 0.2, "comment_pings": 0.2, "healthy": 5}
    print(json.dumps({kind: [outcome(kind, *case) for case in cases.items()] for kind in KINDS}))
