"""A program written against a release keeps working in every later one."""

import pytest

from tests.promises import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_that_was_released_has_gone_or_changed(current):
    assert sorted(surface.recorded() - current) == []


def test_whatever_is_public_is_recorded(current):
    assert sorted(current - surface.recorded()) == [], "If it is for good: python -m tests.promises.surface"


def lines(function):
    return set(surface.describe("f", function))


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, c=2, d=3: None, False),
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a, b=1: None, True),
        (lambda a, c=2, b=1: None, True),
        (lambda a, b=5, c=2: None, True),
        (lambda x, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, c=2, *, d: None, True),
    ],
)
def test_the_record_tells_a_break_from_an_addition(changed, breaks):
    assert bool(lines(lambda a, b=1, c=2: None) - lines(changed)) == breaks
