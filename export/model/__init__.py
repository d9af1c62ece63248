"""A compiled model as files: its image, a C runtime, and a bench that checks the chip's Verilog with it."""
