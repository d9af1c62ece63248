"""The regression: seeded cases for any design, what they cover, and how a failure is made small."""
