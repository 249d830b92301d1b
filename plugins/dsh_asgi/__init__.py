"""Serving ASGI apps from a tree, through reloads and across processes."""
