"""A user's design under test: its sources, its ports, a simulator around it, and streams that feed it."""
