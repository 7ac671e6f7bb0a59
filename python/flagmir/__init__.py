"""Compiles POST Python kernels into NumPy ufuncs, with no C compiler."""

import os
import threading
import types
from collections.abc import Iterable

from . import _native
from ._native import CompileError

__all__ = ["CompileError", "jit"]

_exporter = types.ModuleType("flagmir._exporter")
exec(_native.EXPORTER, vars(_exporter))  # noqa: S102
# The exporter changes postpyc's globals while it runs.
_exporting = threading.Lock()


def jit(
    path: str | os.PathLike[str],
    *,
    search_paths: Iterable[str | os.PathLike[str]] = (),
    cpu: str = "native",
    fast_math: bool = False,
) -> types.SimpleNamespace:
    """Compiles a POST file or package, and gives its public kernels as attributes, each a `numpy.ufunc`.

    Imports are looked up beside the file and in `search_paths`. `fast_math` lets float sums be reordered and fused with
    multiplications. A program that cannot be compiled raises `CompileError`.
    """
    if isinstance(search_paths, str | os.PathLike):
        raise TypeError("search_paths must be a list of folders")
    with _exporting:
        ir = _exporter.export(os.fspath(path), [os.fspath(folder) for folder in search_paths])
    return types.SimpleNamespace(**_native.ufuncs(ir, os.fspath(path), cpu, fast_math))
