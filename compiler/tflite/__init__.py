"""The front end for TensorFlow Lite's files of INT8 models."""

from .graph import describe

__all__ = ["describe"]
