"""Profile `headless`: run one task, print its answer, and exit."""

from .app import headless as headless
