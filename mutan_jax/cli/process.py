"""What the program does for its own speed and quiet, and a library may not do to its host's process."""

import gc
import os
import platform
import sys
import warnings

import platformdirs

_HUGE_PAGES = "glibc.malloc.hugetlb"
_COMPILED = str(platformdirs.user_cache_path("mutan-jax") / "compiled")


def set_up_process() -> None:
    """Leaves alone whatever the user has set."""
    _restart_with_huge_pages()
    gc.set_threshold(100_000)  # Importing and tracing make millions of objects that all stay.
    keep_compilations()
    sys.unraisablehook = _report_unraisable


def keep_compilations() -> None:
    """Takes effect where JAX is imported later."""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": _COMPILED,
        "JAX_COMPILATION_CACHE_MAX_SIZE": 2**30,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0.02,
    }
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ.update({name: os.environ.get(name, str(value)) for name, value in cache.items()})
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # It then compiles.


def keep_only_shared_compilations() -> None:
    """For a job of several hosts, before JAX is imported. A cache that the user names is taken to be shared.

    Only host 0 writes a cache. GPUs autotune together, so those that compile would wait for ever for one that need not.
    """
    if os.environ.get("JAX_COMPILATION_CACHE_DIR") == _COMPILED:
        del os.environ["JAX_COMPILATION_CACHE_DIR"]


def _report_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    """Once one array of a checkpoint fails, Orbax closes its event loop, and each other array prints a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _restart_with_huge_pages() -> None:
    """XLA's CPU maps a step's working memory anew each time, and in small pages the faults take a fifth of the step.

    glibc reads this setting only as a process starts, so the process is replaced, under its own id.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and _HUGE_PAGES not in tunables:
        environment = os.environ | {"GLIBC_TUNABLES": f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
