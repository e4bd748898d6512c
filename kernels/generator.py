"""Counter-based random numbers for every compiled backend: candidates, dropout and row orders.

All of it stands on Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A number is a function of a
key and of what the number is for, so any thread on any backend can make any of them.

One call of `philox` gives four parameters of a candidate. So that a vector of calls fills whole
vectors, parameters come in groups of 4 * GROUP: counter `g * GROUP + lane` gives the parameters
`(4 * g + k) * GROUP + lane`, for k from 0 to 3.
"""

import math

from numbann.kernels.primitives import Flag, Real, Word, log, multiply_wide, real, sqrt, where, word

GROUP = 16
CANDIDATES, DROPOUT, ORDER = range(3)  # the last word of a counter keeps these streams apart
SHUFFLE_ROUNDS = 3
# Taylor's coefficients of sin(x) / x and of cos(x) in x**2, the highest first.
SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))

Words = tuple[Word, Word, Word, Word]


def philox(c0: Word, c1: Word, c2: Word, c3: Word, key0: Word, key1: Word) -> Words:
    c0, c1, c2, c3, key0, key1 = word(c0), word(c1), word(c2), word(c3), word(key0), word(key1)
    for _ in range(10):
        high0, low0 = multiply_wide(word(0xD2511F53), c0)
        high1, low1 = multiply_wide(word(0xCD9E8D57), c2)
        c0, c1, c2, c3 = word(high1 ^ c1 ^ key0), low1, word(high0 ^ c3 ^ key1), low0
        key0, key1 = word(key0 + word(0x9E3779B9)), word(key1 + word(0xBB67AE85))
    return c0, c1, c2, c3


def unit_interval(bits: Word) -> Real:
    """Uniform above 0 and up to 1."""
    return (real(word(bits >> word(1))) + real(0.5)) * real(2.0**-31)


def uniform_noise(counter: Word, index: int, key0: Word, key1: Word) -> Real:
    """Four uniform numbers of candidate `index`."""
    a, b, c, d = philox(counter, word(index), word(index >> 32), CANDIDATES, key0, key1)
    return unit_interval(a), unit_interval(b), unit_interval(c), unit_interval(d)


def normal_pair(u: Real, v: Real) -> Real:
    """The Box-Muller transform. The angle's half is small enough for Taylor series."""
    half = real(math.pi) * (v - real(0.5))
    square = half * half
    sine = cosine = real(0)
    for k in range(len(SINE)):
        sine, cosine = sine * square + real(SINE[k]), cosine * square + real(COSINE[k])
    sine = sine * half
    radius = sqrt(real(-2) * log(u))
    return radius * (cosine - sine) * (cosine + sine), radius * real(2) * sine * cosine


def mirror(index: int) -> tuple[int, Real]:
    """Which noise candidate `index` of a mirrored set uses, and with which sign."""
    return (index + 1) >> 1, where(index == 0, real(0), where((index & 1) == 1, real(1), real(-1)))


def stream_key(stream: int, count: int, key0: Word, key1: Word) -> Word:
    """The key of one step's dropout, or of one epoch's order."""
    return philox(word(count), word(count >> 32), 0, stream, key0, key1)[0]


def scramble(bits: Word) -> Word:
    """A bijection in which each bit of the input flips half the output, far cheaper than Philox."""
    bits = word(word(bits ^ (bits >> word(16))) * word(0x85EBCA6B))
    bits = word(word(bits ^ (bits >> word(13))) * word(0xC2B2AE35))
    return word(bits ^ (bits >> word(16)))


def is_kept(key: Word, row: Word, unit: Word, threshold: Word) -> Flag:
    """Dropout. `row` counts within the batch, `unit` through all hidden layers."""
    return scramble(word(scramble(word(key + row)) + word(unit * word(0x9E3779B9)))) >= threshold


def permute(position: Word, key: Word, bits: Word, lines: Word) -> Word:
    """A keyed bijection (a Feistel network) of the numbers below `lines << bits`.

    `shuffle_grid` picks a grid that just covers the rows. A result past the last row goes through
    again until it is a row, which keeps the bijection.
    """
    mask = word(word(word(1) << bits) - word(1))
    line, column = word(position >> bits), word(position & mask)
    for _ in range(SHUFFLE_ROUNDS):
        key = scramble(word(key + word(0x9E3779B9)))
        column = word(column ^ word(scramble(word(line + key)) & mask))
        line = word(line + multiply_wide(scramble(word(word(column << word(16)) ^ key)), lines)[0])
        line = where(line >= lines, word(line - lines), line)
    return word(word(line << bits) | column)
