"""Programs on a chip: running them, estimating them, and seeing where their cycles go."""
