"""Undo for files: what each turn changed in the workspace, and the way back."""
