"""The front end for .onnx files. The onnx library infers shapes, folds constants and defines composite operators."""

from .graph import describe

__all__ = ["describe"]
