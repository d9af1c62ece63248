"""From one graph of ops to one for each chip, and then in the same way to one for each core.

A `plan` cuts each op along one of its `axes`, or puts it on one member of the ring. The `partition` follows which
member has which `regions` of each buffer, and adds the collectives that bring each what it reads. `trimming` then
leaves each member only the part of each buffer that it uses.
"""
