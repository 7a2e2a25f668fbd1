"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from streamhmm.kernels.cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels never allocate, so they need no reference counts. There is no fastmath: log 0 is -inf.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: _Function) -> _Function:
    """Compile on first use, and keep the machine code on disk if any folder is writable."""
    # numba notices edits to a kernel's own file only. This name covers the files it calls too.
    function.__qualname__ += f"_{_SOURCES:08x}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(_Function, dispatcher)


def inline(function: _Function) -> _Function:
    """A part of a kernel, which Python never calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(_Function, numba.njit(**options)(function))


def bound(function: _Function, *example: object) -> _Function:
    """The kernel without its type checks, which cost more than a short call does.

    Every call must pass arguments of exactly the types of `example`.
    """
    return cast(_Function, cast(Any, function).compile(tuple(map(numba.typeof, example))))


def on_first_compile(notify: Callable[[], object]) -> None:
    """Call `notify` once, if a kernel turns out to be missing from the cache."""
    pending = [notify]

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", CompileListener())
