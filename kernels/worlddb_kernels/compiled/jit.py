"""Compiles a kernel on first use, once, for read-only and writable arrays alike."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_compiling = threading.Lock()


def reads(dtype: str, dimensions: int = 1) -> Any:
    """Return the type of an input. Writable arrays convert to it, so memory maps need no second compilation."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int = 1) -> Any:
    return types.Array(getattr(types, dtype), dimensions, "C")


def kernel(*argument_types: Any, allocates: bool = False) -> Callable[[Function], Function]:
    """Decorate a function that Python calls. It runs without the GIL.

    Unless it `allocates`, reference counting is left out, which keeps atomic operations out of its loops.
    Kernels report bad input by their result, since raising from compiled code leaks the arguments.
    """

    def decorate(function: Function) -> Function:
        compiled = None

        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _compiling:
                    compiled = compiled or _compile(function, argument_types, allocates)
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def step(function: Function) -> Function:
    """Decorate a function that only kernels call. It counts no references, so it must return no array."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function))


def part(function: Function) -> Function:
    """Decorate a large step, which is compiled once however many places call it."""
    return cast(Function, register_jitable(_nrt=False, **_OPTIONS)(function))


def _compile(function: Callable[..., Any], argument_types: tuple[Any, ...], allocates: bool) -> Any:
    dispatcher = numba.njit(function, nogil=True, _nrt=allocates, **_OPTIONS)
    # This is cache=True, except that a read-only install with no home folder compiles each time rather than failing.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher
