# A patch: keep sessions in the database that DSH_POSTGRES_URL names, in place of whichever store there was.
- requires: ["dsh-py[postgres]"]
- id: base-sessions
  config:
    - {id: session-persistence-postgres, name: session-persistence-postgres}
