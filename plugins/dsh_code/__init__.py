"""Scripts that the model writes, run in a sandboxed interpreter: code mode and workflows."""
