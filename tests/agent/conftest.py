from tests.support.harness import harness, model, work

__all__ = ["harness", "model", "work"]
