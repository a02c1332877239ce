import ctypes
import os
import re

import pytest

from msdmine.engine.sandbox import SandboxCrashError, monitor_item, run_in_sandbox
from msdmine.errors import InputError
from tests.engine import test_sandbox as importable_module


def simulate_decoder(behavior):
    with monitor_item(behavior, timeout_s=0.3):
        if behavior == "crash":
            ctypes.string_at(0)
        if behavior == "hang":  # In C code that holds the GIL.
            re.match(r"(a+)+b", "a" * 100)
        if behavior == "raise":
            raise InputError("invalid input")
    print("output that must not corrupt the response")
    return os.getpid()


@pytest.mark.parametrize(("behavior", "timed_out"), [("crash", False), ("hang", True)])
def test_crash_names_the_item_and_the_child_is_replaced(behavior, timed_out):
    with pytest.raises(SandboxCrashError) as crash:
        run_in_sandbox(importable_module.simulate_decoder, behavior)
    assert (crash.value.item, crash.value.timed_out) == (behavior, timed_out)
    assert run_in_sandbox(importable_module.simulate_decoder, "succeed") != os.getpid()


def test_exception_propagates_and_the_child_is_reused():
    child_pid = run_in_sandbox(importable_module.simulate_decoder, "succeed")
    with pytest.raises(InputError, match="invalid input"):
        run_in_sandbox(importable_module.simulate_decoder, "raise")
    assert run_in_sandbox(importable_module.simulate_decoder, "succeed") == child_pid
