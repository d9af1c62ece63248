"""What the flows for FPGAs and for standard cells share: running Yosys, and telling which block a cell is in."""
