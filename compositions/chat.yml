- include: base
- id: app-chat
  name: app-chat
- id: chat-commands
  name: dsh_apps.chat.commands:commands
