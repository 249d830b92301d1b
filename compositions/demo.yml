# The demo starts a tree of its own in a temporary folder, so none of the user's settings apply.
- id: app-demo
  name: app-demo
