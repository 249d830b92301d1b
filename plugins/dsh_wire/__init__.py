"""The plumbing that models, MCP servers, web tools and front ends share: HTTP, server-sent events and JSON-RPC."""
