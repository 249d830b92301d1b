- id: base-context
  group: true
  config:
    - id: agent-instructions
      name: agent-instructions
    - id: skill-filesystem
      name: skill-filesystem
    - id: tool-skill
      name: tool-skill
