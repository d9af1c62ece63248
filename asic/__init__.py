"""Area, clock and energy in a library of standard cells, with Yosys and without a layout."""
