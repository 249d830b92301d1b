- id: base-context
  group: true
  config: []
