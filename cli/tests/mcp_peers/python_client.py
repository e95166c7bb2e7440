"""The official Python client. It makes the call on each line of stdin, and prints the result's text.

    python_client.py legacy|modern SERVER

SERVER is JSON: a command's words, or an object with a `url` and a `token`.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def main(era, server):
    if isinstance(server, list):
        server = StdioServerParameters(command=server[0], args=server[1:], env=dict(os.environ))
    else:
        http = create_mcp_http_client(headers={"Authorization": f"Bearer {server['token']}"})
        server = streamable_http_client(server["url"], http_client=http)
    async with Client(server, mode="legacy" if era == "legacy" else "auto") as client:
        print(json.dumps(client.protocol_version), flush=True)
        await client.list_tools()
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool(*json.loads(line))
            print(json.dumps(" ".join(block.text for block in result.content)), flush=True)


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
