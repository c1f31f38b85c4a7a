"""The bus as an MCP server, for a CLI inside a session and for a person's own."""
