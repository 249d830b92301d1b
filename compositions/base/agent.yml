- id: base-agent
  group: true
  config: []
