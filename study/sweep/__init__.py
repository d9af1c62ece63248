"""One workload on many designs or chips.

columns      what a row holds, in each of the two kinds of sweep
points       a design's point, and what a worker measures of it
chip_points  likewise for a language model on chips
figures      the columns that follow from the measured ones
perplexity   of a point's formats, on a text. Only this imports PyTorch, and no worker needs it
pareto       the front
settings     all that decides a row besides its axes
"""
