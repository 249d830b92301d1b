"""One module per wire protocol. Each has the shape of `dsh_adapters.apis.WireProtocol`, and does no I/O."""
