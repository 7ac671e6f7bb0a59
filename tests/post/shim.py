"""Links postpyc's extension shim to an object, and compares that module with postpyc's own: shim.py SOURCE OBJECT."""

import importlib.util
import pathlib
import subprocess
import sys
import sysconfig

import numpy as np
from postpyc.build import build_file
from postpyc.compiler.backend.ext_module import emit_ext_module
from postpyc.compiler.frontend import compile_program


def load(library):
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location(source.stem, library))


source, our_object = map(pathlib.Path, sys.argv[1:])
shim, library = our_object.with_name("shim.c"), our_object.with_name("ours.so")
modules, errors = compile_program(source)
assert not errors
shim.write_text(emit_ext_module(modules, source.stem), encoding="utf-8")
includes = [f"-I{folder}" for folder in (sysconfig.get_path("include"), np.get_include())]
subprocess.run(["cc", "-shared", "-fPIC", *includes, shim, our_object, "-lm", "-o", library], check=True)
reference = build_file(source, output=library.with_name("theirs.so"), ext_module=True, cflags=["-ffp-contract=off"])
ours, theirs = load(library), load(reference)

x, y = np.random.default_rng(1).uniform(0.5, 2, (2, 3, 37, 37))
for name in ["square", "gaussian", "huber", "dot", "norm", "matmul"]:
    our_ufunc, their_ufunc = getattr(ours, name), getattr(theirs, name)
    assert our_ufunc is not their_ufunc
    arguments = [x, y, 1.5][: our_ufunc.nin]
    assert our_ufunc(*arguments).tobytes() == their_ufunc(*arguments).tobytes(), name
