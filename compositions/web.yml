- include: base
- id: web-ui
  group: true
  config:
    - id: inspector
      name: dsh_apps.web.inspector:inspector
      config: {listen: false}
    - id: web-chat
      name: dsh_apps.web.chat:chat
    - id: app-web
      name: app-web
