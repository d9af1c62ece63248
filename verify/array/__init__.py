"""Checks of a user's whole array in Verilog, whose ports an interface file describes."""
