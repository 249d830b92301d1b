from tests.support.harness import model, work  # noqa: F401
