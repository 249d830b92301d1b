- id: base-conversation
  group: true
  config:
    - {id: conversation, name: conversation}
    - {id: commands, name: conversation-commands}
    - {id: live-settings, name: live-settings}
