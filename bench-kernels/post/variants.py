"""The loop shapes of kernels.py with other arithmetic, types and spellings."""

# POST Python has no `min` or `max`.
# ruff: noqa: PLR1730

from postpyc import guvectorize, vectorize
from postpyc.math import sqrt
from postyp import Array, Bool, Float32, Float64, Int32, Int64


@vectorize
def lerp(a: Float32, b: Float32, t: Float32) -> Float32:
    return a + (b - a) * t


@vectorize
def smoothstep(x: Float64) -> Float64:
    if x < 0.0:
        return 0.0
    elif x > 1.0:
        return 1.0
    return x * x * (3.0 - 2.0 * x)


@vectorize
def is_inside(x: Float64, y: Float64) -> Bool:
    return x * x + y * y < 1.0


@vectorize
def mix(a: Int32, b: Int32) -> Int32:
    return a * b + abs(a - b)


@vectorize
def series(x: Float64) -> Float64:
    term: Float64 = 1.0
    total: Float64 = 1.0
    for k in range(1, 20):
        term = term * x / k
        total += term
    return total


@guvectorize([], "(n),(n)->()")
def manhattan(a: Array[Float32], b: Array[Float32], out: Array[Float32]) -> None:
    total: Float32 = 0.0
    for i in range(len(a)):
        total += abs(a[i] - b[i])
    out[0] = total


@guvectorize([], "(n)->(),()")
def extremes(a: Array[Float64], low: Array[Float64], high: Array[Float64]) -> None:
    least: Float64 = 1e300
    most: Float64 = -1e300
    for i in range(len(a)):
        if a[i] < least:
            least = a[i]
        if a[i] > most:
            most = a[i]
    low[0] = least
    high[0] = most


@guvectorize([], "(n)->(n)")
def normalise(a: Array[Float64], out: Array[Float64]) -> None:
    total: Float64 = 0.0
    for i in range(len(a)):
        total += a[i] * a[i]
    scale: Float64 = 1.0 / sqrt(total)
    for i in range(len(a)):
        out[i] = a[i] * scale


@guvectorize([], "(m,n),(n)->(m)")
def matvec(a: Array[Float64], x: Array[Float64], out: Array[Float64]) -> None:
    for i in range(len(a)):
        total: Float64 = 0.0
        for j in range(len(x)):
            total += a[i][j] * x[j]
        out[i] = total


@guvectorize([], "(m,k),(k,n)->(m,n)")
def min_plus(a: Array[Float64], b: Array[Float64], out: Array[Float64]) -> None:
    for i in range(len(a)):
        for j in range(len(b[0])):
            best: Float64 = 1e300
            for p in range(len(b)):
                through: Float64 = a[i][p] + b[p][j]
                if through < best:
                    best = through
            out[i][j] = best


@guvectorize([], "(m,k),(k,n)->(m,n)")
def matmul_in_place(a: Array[Int64], b: Array[Int64], out: Array[Int64]) -> None:
    for i in range(len(a)):
        for j in range(len(b[0])):
            out[i][j] = 0
            for p in range(len(b)):
                out[i][j] += a[i][p] * b[p][j]


@guvectorize([], "(m,d),(n,d)->(m,n)")
def distances(a: Array[Float64], b: Array[Float64], out: Array[Float64]) -> None:
    for i in range(len(a)):
        for j in range(len(b)):
            total: Float64 = 0.0
            for p in range(len(a[0])):
                total += (a[i][p] - b[j][p]) ** 2
            out[i][j] = sqrt(total)
