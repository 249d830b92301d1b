import json

import pytest

from tests.support.harness import harness, model, work  # noqa: F401


class Person:
    """Answers each set of questions with the next of its replies."""

    def __init__(self, *replies, approval="once"):
        self.replies, self.approval, self.asked = list(replies), approval, []

    async def ask(self, questions):
        self.asked += [question.question for question in questions]
        return self.replies.pop(0)

    async def approve(self, request):
        self.asked.append(request.reason)
        return self.approval


@pytest.fixture
def person():
    return Person


@pytest.fixture
def save(work):  # noqa: F811
    def save(name, content):
        path = work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save
