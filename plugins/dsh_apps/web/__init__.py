"""The browser front end: an inspector for any tree, and a chat for one that has an agent."""
