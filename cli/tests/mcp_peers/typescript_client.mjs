// The official TypeScript client. It is used as python_client.py is, from a folder that has its packages.

import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, server] = [process.argv[2], JSON.parse(process.argv[3])];
const transport = Array.isArray(server)
  ? new StdioClientTransport({ command: server[0], args: server.slice(1), env: process.env })
  : new StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: { Authorization: `Bearer ${server.token}` } } });
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: era === "legacy" ? "legacy" : "auto" } });
await client.connect(transport);
console.log(JSON.stringify(client.getNegotiatedProtocolVersion()));
await client.listTools();
for await (const line of createInterface({ input: process.stdin })) {
  const [name, args] = JSON.parse(line);
  const { content } = await client.callTool({ name, arguments: args });
  console.log(JSON.stringify(content.map((block) => block.text).join(" ")));
}
await client.close();
