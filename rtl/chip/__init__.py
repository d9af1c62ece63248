"""The chip: cores with a matrix unit, a vector unit and a mover around a banked SRAM, which run programs from memory.

`top` holds the `control` registers, and a `core` and a `link` port for each core. A core is a `bus_port`, and an
`engine` that is in reset unless a program runs. There, the `fetcher` reads commands, and the `dispatcher` queues each
for its unit until its waits are over. The units (`mover`, `messages`, `matrix`, and `rtl/vector`) step through
addresses with a `walker`, and reach the `sram` through its `ports`.
"""
