- id: base-tools
  group: true
  config: []
