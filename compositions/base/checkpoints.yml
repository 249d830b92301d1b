- id: checkpoints
  name: checkpoints
