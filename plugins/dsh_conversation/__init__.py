"""One conversation service, which every front end drives."""
