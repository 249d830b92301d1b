"""The turn loop and the pool of agents."""
