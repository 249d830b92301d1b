"""One module per wire protocol. Each has the shape of `dsh_adapters.wire.WireProtocol`, and does no I/O."""
