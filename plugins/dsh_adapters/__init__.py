"""Wire protocols, routes and the model catalog."""
