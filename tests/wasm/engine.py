"""Runs WebAssembly in wasmtime for the tests and the benchmark.

Each line of input is a method of `Engine` and its arguments. Each answer is a line that starts with `ok` or `error`.
"""

import ctypes
import ctypes.util
import re
import signal
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

import wasmtime

PAGE_BYTES = 1 << 16
SECONDS_A_COMMAND = 60
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
C_TYPES: dict[str, Any] = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "f32": ctypes.c_float, "f64": ctypes.c_double}


def from_libm(name: str, ty: wasmtime.FuncType) -> Callable[..., float]:
    result, params = C_TYPES[str(ty.results[0])], [C_TYPES[str(param)] for param in ty.params]
    return ctypes.CFUNCTYPE(result, *params)((name, LIBM))


class Instance:
    """A module with libm and `printf`. Its other imports trap."""

    def __init__(self, engine: wasmtime.Engine, binary: bytes) -> None:
        module = wasmtime.Module(engine, binary)
        self.store = wasmtime.Store(engine)
        self.printed = ""
        linker = wasmtime.Linker(engine)
        for wanted in module.imports:
            if isinstance(wanted.type, wasmtime.FuncType) and wanted.name is not None:
                if wanted.module == "libm":
                    linker.define_func("libm", wanted.name, wanted.type, from_libm(wanted.name, wanted.type))
                elif wanted.name == "printf":
                    linker.define_func("env", "printf", wanted.type, self.printf)
        linker.define_unknown_imports_as_traps(module)
        self.exports = linker.instantiate(self.store, module).exports(self.store)
        memory = self.exports["memory"]
        assert isinstance(memory, wasmtime.Memory)
        self.memory = memory

    def read(self, address: int, length: int) -> bytes:
        return bytes(self.memory.read(self.store, address, address + length))

    def printf(self, pattern: int, arguments: int) -> int:
        def convert(match: re.Match[str]) -> str:
            nonlocal arguments
            long, kind = match.groups()
            code = "d" if kind == "f" else "q" if long else "i"
            size = struct.calcsize(code)
            arguments += -arguments % size + size
            (value,) = struct.unpack(code.upper() if kind in "uX" else code, self.read(arguments - size, size))
            return str(f"%{kind}" % value)

        self.printed += re.sub("%(ll)?([duXf])", convert, self.read(pattern, 200).split(b"\0")[0].decode())
        return 0


class Engine:
    def __init__(self) -> None:
        config = wasmtime.Config()
        config.wasm_memory64 = True
        config.wasm_wide_arithmetic = True
        config.parallel_compilation = False
        self.engine = wasmtime.Engine(config)
        self.instances: dict[str, Instance] = {}

    def load(self, name: str, binary: str) -> str:
        self.instances[name] = Instance(self.engine, bytes.fromhex(binary))
        return ""

    def drop(self, name: str) -> str:
        del self.instances[name]
        return ""

    def address(self, name: str, export: str) -> str:
        instance = self.instances[name]
        value = instance.exports[export]
        assert isinstance(value, wasmtime.Global)
        return str(value.value(instance.store))

    def write(self, name: str, address: str, data: str) -> str:
        instance, contents = self.instances[name], bytes.fromhex(data)
        lacking = int(address) + len(contents) - instance.memory.data_len(instance.store)
        instance.memory.grow(instance.store, max(0, -(-lacking // PAGE_BYTES)))
        instance.memory.write(instance.store, contents, int(address))
        return ""

    def read(self, name: str, address: str, length: str) -> str:
        return self.instances[name].read(int(address), int(length)).hex()

    def call(self, name: str, export: str, *words: str) -> str:
        """Gives the nanoseconds that the call took, and its results. Floats travel as their bits."""
        instance = self.instances[name]
        function = instance.exports[export]
        assert isinstance(function, wasmtime.Func)
        types = [C_TYPES[str(ty)] for ty in function.type(instance.store).params]
        arguments = [ty.from_buffer_copy(ctypes.c_uint64(int(word))).value for ty, word in zip(types, words)]
        start = time.perf_counter_ns()
        results = function(instance.store, *arguments)
        answer = [time.perf_counter_ns() - start]
        listed = results if isinstance(results, list | tuple) else [results]
        for ty, result in zip(function.type(instance.store).results, listed):
            answer.append(int.from_bytes(bytes(C_TYPES[str(ty)](result)), "little"))
        return " ".join(map(str, answer))

    def printed(self, name: str) -> str:
        return self.instances[name].printed.encode().hex()


def main() -> None:
    engine = Engine()
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split(" ")
        # Code that never ends must end this process.
        signal.alarm(SECONDS_A_COMMAND)
        try:
            answer = "ok " + getattr(engine, command)(*arguments)
        except (wasmtime.WasmtimeError, wasmtime.Trap, KeyError) as error:
            answer = "error " + " ".join(str(error).split())
        signal.alarm(0)
        print(answer, flush=True)


if __name__ == "__main__":
    main()
