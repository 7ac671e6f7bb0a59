"""Array kernels of the common loop shapes."""

from postpyc import guvectorize, vectorize
from postpyc.math import PI, exp, sqrt
from postyp import Array, Float64


@vectorize
def square(x: Float64) -> Float64:
    return x * x


@vectorize
def gaussian(x: Float64, mean: Float64, spread: Float64) -> Float64:
    distance: Float64 = (x - mean) / spread
    return exp(distance * distance * -0.5) / (spread * sqrt(2.0 * PI))


@vectorize
def huber(x: Float64, delta: Float64) -> Float64:
    size: Float64 = abs(x)
    if size <= delta:
        return 0.5 * x * x
    return delta * (size - 0.5 * delta)


@guvectorize([], "(n),(n)->()")
def dot(a: Array[Float64], b: Array[Float64], out: Array[Float64]) -> None:
    total: Float64 = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    out[0] = total


@guvectorize([], "(n)->()")
def norm(a: Array[Float64], out: Array[Float64]) -> None:
    total: Float64 = 0.0
    for i in range(len(a)):
        total += a[i] * a[i]
    out[0] = sqrt(total)


@guvectorize([], "(m,k),(k,n)->(m,n)")
def matmul(a: Array[Float64], b: Array[Float64], out: Array[Float64]) -> None:
    for i in range(len(a)):
        for j in range(len(b[0])):
            total: Float64 = 0.0
            for p in range(len(b)):
                total += a[i][p] * b[p][j]
            out[i][j] = total
