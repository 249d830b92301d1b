# Idle unless the row `tools` has `mode: ptc`.
- id: ptc-runtime
  name: ptc-runtime
