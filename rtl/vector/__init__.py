"""The vector unit's arithmetic: a lane, and the parts that it is made of."""
