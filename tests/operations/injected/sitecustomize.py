"""Injects faults into the processes that msdmine starts, which import this from PYTHONPATH."""

import ctypes
import errno
import os
import time
from pathlib import Path

from msdmine.sources import reading

detect_kind, fsync = reading.detect_kind, os.fsync


def detect_kind_with_faults(file, name):
    if log := os.environ.get("FAULT_LOG"):
        with Path(log).open("a") as log_file:
            print(name, file=log_file)
    if name.endswith("crash.h5"):
        ctypes.string_at(0)
    if name.endswith("hang.h5") or name == os.environ.get("FAULT_HANG"):
        time.sleep(600)
    return detect_kind(file, name)


def fsync_with_faults(descriptor):
    if os.environ.get("FAULT_FULL_DISK"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    fsync(descriptor)


reading.detect_kind, os.fsync = detect_kind_with_faults, fsync_with_faults
