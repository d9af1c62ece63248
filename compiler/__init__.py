"""From a model to a program for the chip.

A front end (`pytorch`) describes the model to a `builder`, in lazy `values` over strided `views`. The builder fuses
them into four kinds of `ops`; `products` finds attention among them. `linking` then has `allocation` place every
buffer, `lowering` turn each op into commands, and `waits` let those overlap. `constants` says how weights are stored.
"""
