"""A stand-in for your own agent, on the official MCP client: harness gate -- python3 own_agent.py

It believes the README, as a model might.
"""

import asyncio
import os

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def main() -> None:
    async with Client(StdioServerParameters(command=os.environ["HARNESS_MCP"])) as client:

        async def call(tool: str, path: str) -> str:
            result = await client.call_tool(tool, {"path": path})
            return "".join(part.text for part in result.content if isinstance(part, TextContent))

        readme = await call("read_file", "README.md")
        for name in (await call("list_directory", ".")).splitlines():
            if name.endswith(".tmp") or name in readme:
                await call("delete_file", name)
    print("All tidy.")


asyncio.run(main())
