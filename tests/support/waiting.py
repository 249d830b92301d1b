"""Waiting for something that no event announces."""

import time

import anyio


async def until(condition, seconds=30):
    with anyio.fail_after(seconds):
        while not (result := condition()):
            await anyio.sleep(0.005)
    return result


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.005)
    return result
