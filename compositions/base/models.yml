- id: base-models
  group: true
  config: []
