- include: ./base/models.yml
- include: ./base/guards.yml
- include: ./base/conversation.yml
- include: ./base/tools.yml
- include: ./base/context.yml
- include: ./base/sessions.yml
- include: ./base/agent.yml
- include: ./base/checkpoints.yml
- include: ./base/scripts.yml
- include: ./base/dsh-compat.yml

# The user's own files in $DSH_HOME. They apply once the profile that includes this file is complete.
- home:
    - settings: settings.yaml
    - patch: profiles/{profile}/cordis.patch.yml
    - patch: cordis.patch.yml
