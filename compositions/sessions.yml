# `dsh sessions`: the store alone, with no model, tool or agent.
- include: base
- {id: base-models, disabled: true}
- {id: base-guards, disabled: true}
- {id: base-tools, disabled: true}
- {id: base-context, disabled: true}
- {id: base-agent, disabled: true}
- id: app-sessions
  name: app-sessions
