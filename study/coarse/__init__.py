"""The coarse timing model: it times a chip op by op, where `chip.timing` times it command by command.

So it takes any size in no time, and chips that have no commands. docs/serving.md has its formulas and its errors.

    ops        what it times, and the `Tally` that it gives
    timing     the time of an op on one chip
    network    the time of a collective
    graphs     from the compiler's ops to these
"""
