"""Giving the program's large arrays huge pages."""

import os
import platform
import sys

_TUNABLE = "glibc.malloc.hugetlb"


def restart_with_huge_pages() -> None:
    """XLA's CPU maps a step's working memory anew each time, and in small pages the faults take a fifth of the step.

    glibc reads this setting only as a process starts, so the process is replaced, under its own id.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and _TUNABLE not in tunables:
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            os.environ | {"GLIBC_TUNABLES": f"{tunables}:{_TUNABLE}=1".lstrip(":")},
        )
