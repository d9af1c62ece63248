"""Checks of a user's own dot-product unit in Verilog. `macgrid.sim.testbench` has the public names."""
