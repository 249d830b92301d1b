# `dsh llm`: the models and their keys, with no agent.
- include: base
- {id: base-guards, disabled: true}
- {id: base-tools, disabled: true}
- {id: base-context, disabled: true}
- {id: base-sessions, disabled: true}
- {id: base-agent, disabled: true}
- {id: base-conversation, disabled: true}
- {id: checkpoints, disabled: true}
- id: app-llm
  name: app-llm
