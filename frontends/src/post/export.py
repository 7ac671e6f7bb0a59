"""Writes postpyc's IR for a program as JSON. `ir.rs` is the schema."""

import ast
import dataclasses
import enum
import json
import pathlib
import struct
import sys
from typing import Any
from unittest import mock

VERSION = 1
INSTALL = "POST Python needs its frontend: install it with `python3 -m pip install postpyc==0.3.0`"

Json = dict[str, Any]


class SourcePath(type(pathlib.Path())):  # type: ignore[misc]
    """postpyc would read a byte-order mark as text."""

    def read_text(self, *_: Any, **__: Any) -> str:
        return str(super().read_text(encoding="utf-8-sig"))


def literal(value: Any) -> Json:
    """A Python constant in the C type that it has by itself."""
    if isinstance(value, float | complex):
        parts = [value.real, value.imag] if isinstance(value, complex) else [value]
        bits = [struct.unpack("<Q", struct.pack("<d", part))[0] for part in parts]
        return {"dtype": "Complex128" if isinstance(value, complex) else "Float64", "bits": bits}
    return {"dtype": "UInt64" if value >= 2**63 else "Int64", "bits": [int(value) % 2**64]}


def plain(node: Any) -> Any:
    """Instructions and values, field by field."""
    if isinstance(node, list):
        return [plain(item) for item in node]
    if isinstance(node, enum.Enum):
        return node.name
    if not dataclasses.is_dataclass(node):
        return node
    kind, fields = type(node).__name__, vars(node)
    if kind in ("Value", "Param"):
        return {"name": fields["name"], "dtype": fields["dtype"].__name__, "is_array": fields["is_array"]}
    if kind == "Const":
        return {"kind": kind, "result": plain(fields["result"]), "value": literal(fields["value"])}
    return {"kind": kind} | {name: plain(value) for name, value in fields.items()}


def describe(function: Any, module: Any, file: str, tree: ast.Module, numbers: dict[int, int]) -> Json:
    from postpyc.compiler.backend.abi import resolve_function

    definition = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == function.name)
    names = sorted((n.lineno, n.col_offset + 1, n.id) for n in ast.walk(definition) if isinstance(n, ast.Name))
    visible = {
        imported.source_name: resolve_function(module, local)[0] for local, imported in module.post_imports.items()
    }
    visible |= {own.name: own for own in module.functions}
    called = {step.func for block in function.blocks for step in block.instructions if hasattr(step, "func")}
    layout = getattr(function, "ufunc_sig", None)
    return {
        "name": function.name,
        "doc": function.doc,
        "file": file,
        "place": [definition.lineno, definition.col_offset + 1],
        "mentions": {name: [line, column] for line, column, name in reversed(names)},
        "params": plain(function.params + function.core_dim_params),
        "result": function.return_dtype and function.return_dtype.__name__,
        "callees": {name: numbers[id(visible[name])] for name in sorted(called) if visible.get(name)},
        "layout": layout and {"inputs": layout.inputs, "outputs": layout.outputs, "dimensions": layout.core_dims},
        "blocks": plain(function.blocks),
    }


def failure(message: str, file: str = "", line: int = 0, column: int = 0) -> Json:
    return {"error": {"message": message, "file": file, "place": [line, column]}}


def program(path: str, search_paths: list[str]) -> Json:
    try:
        from postpyc import build
        from postpyc.compiler import frontend
        from postpyc.compiler.backend.abi import collect_exports
    except ImportError:
        return failure(INSTALL)

    # postpyc keeps no file with a module or an error, so each is noted as it is compiled.
    sources: dict[int, tuple[str, str]] = {}
    compile_source = frontend.compile_source

    def noting(source: str, filename: str, **options: Any) -> Any:
        module, errors = compile_source(source, filename=filename, **options)
        sources.update({id(item): ("" if filename == str(entry) else filename, source) for item in [module, *errors]})
        return module, errors

    try:
        entry = build.resolve_build_entry(pathlib.Path(path)).resolve()
        with mock.patch.multiple(frontend, Path=SourcePath, compile_source=noting):
            modules, errors = frontend.compile_program(entry, search_paths=search_paths)
    except (OSError, ValueError, RecursionError, build.BuildError) as error:
        return failure(str(error))
    exports, errors = ([], errors) if errors else collect_exports(modules)
    if errors:
        first = errors[0]
        file = sources.get(id(first), ("", ""))[0]
        return failure(f"{first.code} {first.message}", file, first.lineno, first.col_offset + 1)
    numbers = {id(f): number for number, f in enumerate(f for module in modules for f in module.functions)}
    functions = []
    for module in modules:
        file, source = sources[id(module)]
        tree = ast.parse(source)
        functions += [describe(function, module, file, tree, numbers) for function in module.functions]
    return {"functions": functions, "exports": [[export.python_name, numbers[id(export.target)]] for export in exports]}


def export(path: str, search_paths: list[str]) -> str:
    return json.dumps({"version": VERSION} | program(path, search_paths))


if __name__ == "__main__":
    print(export(sys.argv[1], sys.argv[2:]))
