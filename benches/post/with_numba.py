"""Times a POST file's kernels as Numba ufuncs: `with_numba.py FILE 'NAME LAYOUT [DIMENSIONS]'...`.

It prints the best nanoseconds a call for each case. NumPy's own dispatch is part of that.
"""

import ast
import importlib
import json
import math
import pathlib
import re
import sys
import timeit
from typing import Any

import numpy as np

numba: Any = importlib.import_module("numba")


def measure(definition: ast.FunctionDef, layout: str, dimensions: list[int]) -> float:
    decorator = definition.decorator_list[0]
    annotations = [argument.annotation for argument in definition.args.args] + [definition.returns]
    types = [re.sub(r"array\[|\]", "", ast.unparse(node).lower()) for node in annotations if node]
    scope: dict[str, Any] = {"PI": math.pi, "exp": math.exp, "sqrt": math.sqrt}
    exec(re.sub(r"^@.*\n| -> \w+|: (Array\[\w+\]|[A-Z]\w+)", "", ast.unparse(definition)), scope)  # noqa: S102
    if isinstance(decorator, ast.Call):
        signature, types = ast.literal_eval(decorator.args[1]), types[:-1]
        cores = [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", signature)]
        arrays = ", ".join(f"{name}[{', '.join(':' * max(len(core), 1))}]" for name, core in zip(types, cores))
        ufunc = numba.guvectorize([f"void({arrays})"], signature)(scope[definition.name])
    else:
        cores = [[] for _ in types]
        result = types[-1].replace("bool", "boolean")
        ufunc = numba.vectorize([f"{result}({', '.join(types[:-1])})"])(scope[definition.name])
    lengths = dict(zip(dict.fromkeys(name for core in cores for name in core), dimensions[1:]))
    random, operands = np.random.default_rng(1), []
    for number, (name, core) in enumerate(zip(types, cores)):
        outer = 1 if layout == "Broadcast" and 0 < number < ufunc.nin else dimensions[0]
        array = random.uniform(-2, 2, [outer, *(lengths[axis] for axis in core)]).astype(name)
        operands.append({"Reversed": np.flip(array), "Fortran": np.asfortranarray(array)}.get(layout, array))
    timer = timeit.Timer(lambda: ufunc.ufunc(*operands) if hasattr(ufunc, "ufunc") else ufunc(*operands))
    repeats = max(1, int(1e-3 / min(timer.repeat(2, 1))))
    return min(timer.repeat(10, repeats)) / repeats * 1e9


def main() -> None:
    source = pathlib.Path(__file__).parents[2] / "bench-kernels" / "post" / sys.argv[1]
    tree = ast.parse(source.read_text(encoding="utf-8"))
    definitions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for case in sys.argv[2:]:
        name, layout, dimensions = case.split(" ", 2)
        print(measure(definitions[name], layout, json.loads(dimensions)))


if __name__ == "__main__":
    main()
