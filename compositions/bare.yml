# For embedding: a model and a loop. It has no tools, keeps its sessions in memory, and applies none of $DSH_HOME's settings.
- include: ./base/models.yml
- id: credentials
  config: {projectEnv: false}

# These two run and approve the functions that a program passes as tools.
- {id: tools, name: tools}
- {id: approval, name: user-approval}

- id: base-sessions
  group: true
  config:
    - {id: session-persistence-memory, name: session-persistence-memory}

- id: base-agent
  group: true
  config:
    - {id: agent-loop, name: agent-loop}
    - {id: agent-pool, name: agent-pool}
