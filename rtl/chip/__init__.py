"""The chip: a matrix unit, a vector unit and a mover around a banked SRAM, which run a program from memory.

`top` holds the `control` registers, the `bus_port`, and an `engine` that is in reset unless a program runs. There, the
`fetcher` reads commands, and the `dispatcher` queues each for its unit until its waits are over. The units (`mover`,
`matrix`, and `rtl/vector`) step through addresses with a `walker`, and reach the `sram` through its `ports`.
"""
