"""The shuffle of NumPy's `RandomState`, with which the estimators take scikit-learn's row order."""

from numbann.kernels.cpu.compiling.decorators import by_address
from numbann.kernels.records import Indices, Integers

TWISTER_WORDS = 624  # the state of MT19937, which the position of the next draw follows here


@by_address
def twist(words: Integers) -> None:
    """The next state of the Mersenne Twister (Matsumoto and Nishimura, 1998)."""
    for k in range(TWISTER_WORDS):
        after = k + 1 if k + 1 < TWISTER_WORDS else 0
        far = k + 397 if k + 397 < TWISTER_WORDS else k + 397 - TWISTER_WORDS
        mixed = (words[k] & 0x80000000) | (words[after] & 0x7FFFFFFF)
        words[k] = words[far] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908B0DF)


@by_address
def shuffle(rows: Indices, count: int, words: Integers) -> None:
    """`RandomState.shuffle`, draw for draw: from the end, by masking and rejecting."""
    last, position, mask = count - 1, words[TWISTER_WORDS], 0x7FFFFFFF
    while last > 0:
        if position == TWISTER_WORDS:
            twist(words)
            position = 0
        bits = words[position]
        position += 1
        bits ^= bits >> 11
        bits ^= (bits << 7) & 0x9D2C5680
        bits ^= (bits << 15) & 0xEFC60000
        bits ^= bits >> 18
        while mask >> 1 >= last:
            mask >>= 1
        # A rejected draw swaps the last row with itself: a branch would be mispredicted often.
        other = min(bits & mask, last)
        rows[other], rows[last] = rows[last], rows[other]
        last -= (bits & mask) <= last
    words[TWISTER_WORDS] = position
