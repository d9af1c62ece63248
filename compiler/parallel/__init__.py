"""From one graph of ops to one for each chip, and then in the same way to one for each core.

Each of the `plans` cuts an op along one of its `axes`, or puts it on one member of the ring. The `partition` follows
which member has which elements, and adds the collectives that bring each what it reads. `sharing` drives both, and
leaves each member only the part of each buffer that it uses.
"""
