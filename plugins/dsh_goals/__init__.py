"""Goals: an objective that the agent works on, turn after turn, until it is reached."""
