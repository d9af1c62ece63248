"""The netlist compiler: from Amaranth's netlist to LLVM IR, a mesh's cell as vector code and the rest as scalar.

It knows gates, registers and memories, and nothing of what they compute. In order: `netlist` reads Amaranth's cells
into a `graph` of word-sized nodes, which `simplify` shrinks; `emit` writes nodes as instructions; `kernel` arranges
those for a mesh, and `registers`, `guards` and `branches` for the rest; `logic` joins them into one clock cycle,
`copies` repeats that and lets it `sleep`, and `step` does so for a whole bench; `program` compiles it for the `host`
and runs it, and `ring` runs several. A `team` shares work among threads.
"""
