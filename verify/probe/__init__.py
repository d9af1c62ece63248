"""Finds out which arithmetic a user's unit has, from its answers alone."""
