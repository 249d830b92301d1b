# `dsh login`: the models and their keys, with no agent.
- include: base
- {id: base-guards, disabled: true}
- {id: base-tools, disabled: true}
- {id: base-context, disabled: true}
- {id: base-sessions, disabled: true}
- {id: base-agent, disabled: true}
- {id: base-conversation, disabled: true}
- {id: checkpoints, disabled: true}
- id: app-login
  name: app-login
  config:
    flows:
      github-copilot:
        kind: device-code
        authorizeURL: https://github.com/login/device/code
        tokenURL: https://github.com/login/oauth/access_token
        scope: read:user
      openrouter:
        kind: pkce
        authorizeURL: https://openrouter.ai/auth
        tokenURL: https://openrouter.ai/api/v1/auth/keys
