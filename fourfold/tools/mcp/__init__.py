"""The tools of MCP servers. The SDK is imported only when a server is opened."""

from fourfold.tools.mcp.config import mcp_server, mcp_servers
from fourfold.tools.mcp.toolset import MCPTools

__all__ = ["MCPTools", "mcp_server", "mcp_servers"]
