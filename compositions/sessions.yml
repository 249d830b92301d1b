# `dsh sessions`: the store and the keys, with no model, tool or agent.
- include: base
- {id: base-models, disabled: true}
- {id: base-guards, disabled: true}
- {id: base-tools, disabled: true}
- {id: base-context, disabled: true}
- {id: base-agent, disabled: true}
- {id: base-conversation, disabled: true}
# A store of your own may need a key to be reached.
- {id: sessions-keys, group: true, config: [{id: credentials}]}
- id: app-sessions
  name: app-sessions
