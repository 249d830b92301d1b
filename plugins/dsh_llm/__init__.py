"""The provider-neutral way to call a model."""
