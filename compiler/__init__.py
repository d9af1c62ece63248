"""From a model to a program for the chip.

A front end (`pytorch`, `onnx` or `tflite`) describes the model to a `builder`, in lazy `values` over strided `views`,
and tells its `signatures`. The builder fuses them into a few kinds of `ops`; `products` finds attention among them.
`linking` then has `parallel` share the ops out among chips and cores, with `collectives` between them, `layouts` and
`allocation` place every buffer, `lowering` turn each op into commands, and `waits` let those overlap. `constants` says
how weights are stored.
"""
