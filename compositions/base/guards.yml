- id: base-guards
  group: true
  config: []
