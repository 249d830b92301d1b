- id: clock
  name: ./app.py:clock
- id: notes
  name: ./notes.py:Notes
  config: {database: ":memory:"}
- id: main
  name: ./app.py:main
