# `dsh doctor`: the rows that an agent would have, examined.
- include: base
- id: app-doctor
  name: app-doctor
