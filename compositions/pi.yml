# `dsh pi`: installs the Pi extension. It needs nothing of the base.
- id: app-pi
  name: app-pi
