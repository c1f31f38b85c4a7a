"""The triggers: each thing that changes something, written once for the command line, the console and MCP."""
