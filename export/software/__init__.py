"""What goes with the accelerator's Verilog, for those who use it without Python: a C header and a page."""
