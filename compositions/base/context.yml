- id: base-context
  group: true
  config:
    - id: agent-instructions
      name: agent-instructions
    - id: skill-filesystem
      name: skill-filesystem
    - id: tool-skill
      name: tool-skill
    - id: project-trust
      name: project-trust
    - id: hooks-project
      name: hooks-project
    - id: mcp-project
      name: mcp-project
    - id: mcp-commands
      name: mcp-commands
