import time


def wait_until(condition, *, poll=0.02):
    """The deadline only ends a test that hangs."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(poll)
