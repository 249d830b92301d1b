"""Who may allow what the sandbox would not."""
