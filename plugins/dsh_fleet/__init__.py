"""Turns on workers: PostgreSQL holds the logs and the requests, and Temporal sees that each turn is finished."""
