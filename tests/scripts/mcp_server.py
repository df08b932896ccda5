"""A real MCP server. With a second argument it answers in JSON instead of SSE."""

import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def hang() -> None:
    await anyio.sleep(30)


@server.tool()
async def announce(context: Context, legacy: bool) -> None:
    await (context.session.send_tool_list_changed if legacy else context.notify_tools_changed)()


server.run("streamable-http", port=int(sys.argv[1]), json_response=len(sys.argv) > 2)
