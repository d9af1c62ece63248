"""The Verilog writer: from an Amaranth component to modules that read like its source."""
