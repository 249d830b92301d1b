import subprocess

from tests.support.parts import DSH, ROOT


def test_it_opens_its_resource_serves_and_closes_it():
    output = subprocess.check_output([DSH, "--profile", ROOT / "examples/container/app.yml", "buy", "milk"], text=True)
    opened, note, closed = output.splitlines()
    assert (opened, note[10:], closed) == ("database opened", " buy milk", "database closed")
