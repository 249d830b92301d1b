- include: base
# The protocol has no way to put a question, so the model asks in its answer.
- {id: tool-ask-user, disabled: true}
- id: app-acp
  name: app-acp
