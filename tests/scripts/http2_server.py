"""An ASGI application under hypercorn. `/gone` lists the calls whose client has left.

A query that starts with `once` marks a call that only its first attempt finds hung. `/ports` lists
the client's port for each attempt, by query.
"""

import asyncio
import json
import sys

from hypercorn.asyncio import serve
from hypercorn.config import Config
from support.bodies import DONE, PING, token

gone, ports = [], {}


async def respond(path, size, port, send):
    async def part(body, more=True):
        await send({"type": "http.response.body", "body": body, "more_body": more})

    if path == "/silent":
        await asyncio.sleep(30)
    headers = [(b"content-type", b"text/event-stream"), (b"x-port", b"%d" % port)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if path == "/half":
        await part(token("half"))
        await asyncio.sleep(30)
    for _ in range({"/pings": 600, "/drip": 600, "/slow": 30, "/short": 3}.get(path, 0)):
        await part(PING if path == "/pings" else token())
        await asyncio.sleep(0.05)
    facts = {"/gone": gone, "/ports": ports, "/size": size}
    await part(json.dumps(facts[path]).encode() if path in facts else DONE, False)


async def application(scope, receive, send):
    if scope["type"] != "http":
        return
    size, more = 0, True
    while more:
        message = await receive()
        size, more = size + len(message.get("body", b"")), message.get("more_body")
    path = scope["path"].removesuffix("/v1/chat/completions")
    query, port = scope["query_string"].decode(), scope["client"][1]
    if query.startswith("once") and query in ports:
        path = "/short"
    ports.setdefault(query, []).append(port)
    task = asyncio.create_task(respond(path, size, port, send))
    await receive()
    if task.cancel():
        gone.extend([query, f"{query} on {port}"])


if __name__ == "__main__":
    config = Config()
    config.bind = [f"127.0.0.1:{sys.argv[1]}"]
    config.certfile = config.keyfile = sys.argv[2]
    asyncio.run(serve(application, config, shutdown_trigger=lambda: asyncio.sleep(600)))
