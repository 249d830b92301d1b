# A patch: /goal, and the model's three goal tools.
- {id: goal, name: goal}
- {id: tool-goal, name: tool-goal}
