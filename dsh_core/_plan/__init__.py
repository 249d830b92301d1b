"""From changed rows to what must stop and start. No plugin body runs in this layer."""
