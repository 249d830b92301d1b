"""Twelve small repository tasks, run on dsh, DSH and Pi with one small local model."""
