import numpy as np

EXPORTER: str

class CompileError(Exception): ...

def ufuncs(ir: str, path: str, cpu: str, fast_math: bool) -> dict[str, np.ufunc]: ...
