"""The interpreter of the chip's commands, which defines a program's bits."""
