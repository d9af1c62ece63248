"""From a model to a program for the chip."""
