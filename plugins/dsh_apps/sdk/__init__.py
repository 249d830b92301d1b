"""The SDK server: DSH's JSON-RPC protocol, for programs."""
