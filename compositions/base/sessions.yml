- id: base-sessions
  group: true
  config: []
