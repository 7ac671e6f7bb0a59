"""Multi-limb arithmetic. POST Python has no shifts, so half words come from `//` and `%`."""

from postyp import Array, Int64, UInt64

HALF: UInt64 = 4294967296


def add_n(r: Array[UInt64], a: Array[UInt64], b: Array[UInt64], n: Int64) -> UInt64:
    carry: UInt64 = 0
    for i in range(n):
        partial: UInt64 = a[i] + b[i]
        total: UInt64 = partial + carry
        carry = UInt64(partial < a[i]) + UInt64(total < partial)
        r[i] = total
    return carry


def _high(a: UInt64, b: UInt64) -> UInt64:
    first: UInt64 = (a // HALF) * (b % HALF) + (a % HALF) * (b % HALF) // HALF
    second: UInt64 = (a % HALF) * (b // HALF) + first % HALF
    return (a // HALF) * (b // HALF) + first // HALF + second // HALF


def mul_1(r: Array[UInt64], a: Array[UInt64], n: Int64, m: UInt64) -> UInt64:
    carry: UInt64 = 0
    for i in range(n):
        low: UInt64 = a[i] * m + carry
        carry = _high(a[i], m) + UInt64(low < carry)
        r[i] = low
    return carry
