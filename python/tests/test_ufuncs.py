"""The package as its users call it, beside postpyc's own extension module."""

import gc
import importlib.util
import pathlib
import warnings
from typing import Any

import flagmir
import numpy as np
import pytest
from postpyc.build import build_file

KERNELS = pathlib.Path(__file__).parents[2] / "bench-kernels" / "post" / "kernels.py"
HEAD = "from postpyc import vectorize\nfrom postyp import Complex128, Float16, Float64\n@vectorize\n"


def program(folder: pathlib.Path, text: str) -> pathlib.Path:
    path = folder / "program.py"
    path.write_text(HEAD + text, encoding="utf-8")
    return path


def test_results_are_those_of_the_c_backend(tmp_path: pathlib.Path) -> None:
    library = build_file(KERNELS, output=tmp_path / "kernels.so", ext_module=True, cflags=["-ffp-contract=off"])
    spec = importlib.util.spec_from_file_location("kernels", library)
    assert spec
    theirs: Any = importlib.util.module_from_spec(spec)
    ours = flagmir.jit(KERNELS)
    x, y = np.random.default_rng(1).uniform(0.5, 2, (2, 3, 37, 37))
    for name in ["square", "gaussian", "huber", "dot", "norm", "matmul"]:
        ufunc, reference = getattr(ours, name), getattr(theirs, name)
        assert isinstance(ufunc, np.ufunc)
        assert (ufunc.__name__, ufunc.types, ufunc.signature) == (name, reference.types, reference.signature)
        for a, b in [(x, y), (np.flip(x), y), (np.asfortranarray(x), y.mT), (x, y[0]), (x[:0], y[:0])]:
            args = [a, b, 1.5][: ufunc.nin]
            assert ufunc(*args).tobytes() == reference(*args).tobytes()
    assert ours.square(x.copy(), out=x) is x
    assert np.allclose(flagmir.jit(KERNELS, fast_math=True).dot(x, y), ours.dot(x, y))


def test_a_ufunc_keeps_its_code(tmp_path: pathlib.Path) -> None:
    text = 'def ratio(a: Complex128, b: Complex128) -> Complex128:\n    """Divides."""\n    return a / b\n'
    ratio = flagmir.jit(program(tmp_path, text)).ratio
    gc.collect()
    assert ratio(4j, 2j) == 2
    assert ratio.__doc__.endswith("Divides.")


def test_an_arm_that_is_not_taken_raises_no_warning(tmp_path: pathlib.Path) -> None:
    text = "def inverse(x: Float64) -> Float64:\n    if x == 0.0:\n        return 0.0\n    return 1.0 / x\n"
    inverse = flagmir.jit(program(tmp_path, text)).inverse
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert inverse(np.tile([0.0, 4.0], 50)).sum() == 12.5


def test_errors_have_their_place(tmp_path: pathlib.Path) -> None:
    with pytest.raises(flagmir.CompileError, match=r"program\.py:4:10: .*Float16"):
        flagmir.jit(program(tmp_path, "def f(x: Float16) -> Float64:\n    return 1.0\n"))
    with pytest.raises(flagmir.CompileError, match="No such file"):
        flagmir.jit(tmp_path / "missing.py")
    with pytest.raises(flagmir.CompileError, match="no CPU"):
        flagmir.jit(KERNELS, cpu="z80")
