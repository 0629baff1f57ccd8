"""An MCP server with the tools that OpenSearch's documented agents call."""

from mcp.server import MCPServer

server = MCPServer("weather")


@server.tool()
def search_documents(query: str, limit: int = 1) -> str:
    return f"{limit} documents on {query}"


@server.tool()
def get_weather(location: str, units: str = "kelvin") -> str:
    return f"11 {units} in {location}"


server.run()
