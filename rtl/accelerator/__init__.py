"""The accelerator: a core with AXI ports, a DMA, scratchpads and an epilogue. `top` wires these parts together.

    registers -> planner -> fetcher -> reader -> a feeder for each operand -> core -> drain -> writer

The terms, from large to small:

job
    One product D = A·B + C, from memory to memory. Software writes its *descriptor* to the `registers`.
core job
    One product as the core takes it: a whole block if it is weight-stationary, or else one task.
block
    The rows and columns of D that stay on chip through all of K. Also what one operand brings to one task.
    Blocks are *square*, but a job with few rows takes a *wide* one, and a job with few columns a *tall* one. A *block
    scale* is unrelated: it is the factor that some elements along K share.
task
    One block of D and one slice of K: as much of A and B as the scratchpads hold. The `planner` makes them.
operand
    A matrix that a task reads: A, B, their scales, C, or for D, the epilogue's multipliers. See `operands`.
buffer
    One of the two halves of an operand's `scratchpad`. One is filled from memory while the core reads the other.
tile
    What the core's grid holds at a time.
row
    One row of an operand's block as it lies in memory. The `fetcher` asks the `reader` for one at a time.
word
    As much of a row as a scratchpad stores in one cycle.
vector
    One transfer on a stream of the core. A `feeder` reads them from a buffer in the order that the core needs.
beat
    One transfer on the bus.
"""
