"""Seeded models of many kinds and sizes, for holding the timing model against the RTL."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

import macgrid
from macgrid import Chip, Design, Link, MacgridError, Memory


def random_model(rng, largest):
    """With its inputs. No width is above `largest`."""

    def size(most=largest):
        return int(np.exp(rng.uniform(0, np.log(most))))

    def width():
        return int(rng.integers(largest // 8, largest))

    batch, hidden, heads = size(largest // 2), width(), int(rng.choice([1, 2, 4]))
    activation = (nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh)[rng.integers(4)]()
    match rng.integers(6):
        case 0:
            return nn.Linear(hidden, size(4 * largest), bias=rng.random() < 0.5), torch.randn(batch, hidden)
        case 1:
            inner = width()
            layers = nn.Linear(hidden, inner), activation, nn.LayerNorm(inner), nn.Linear(inner, width())
            return nn.Sequential(*layers), torch.randn(batch, hidden)
        case 2:
            hidden = heads * (hidden // heads)
            layer = nn.TransformerEncoderLayer(hidden, heads, width(), batch_first=True, norm_first=rng.random() < 0.5)
            return layer, torch.randn(size(3), batch, hidden)
        case 3:
            channels, side = size(largest // 8), 4 + size(largest // 16)
            layers = nn.Conv2d(channels, size(), 3, padding=int(rng.integers(2))), activation, nn.MaxPool2d(2)
            return nn.Sequential(*layers), torch.randn(1, channels, side, side)
        case 4:
            layers = nn.Embedding(500, hidden), nn.RMSNorm(hidden), nn.Linear(hidden, width()), nn.Softmax(-1)
            return nn.Sequential(*layers), torch.randint(500, (batch,))
    return nn.Sequential(activation, nn.LogSoftmax(int(rng.integers(2)))), torch.randn(batch, size(4 * largest))


def random_program(seed, chip, largest):
    """On the chip's own hardware, but behind another memory."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    model, x = random_model(rng, largest)
    bus = chip.hardware.bus_bytes
    memory = Memory(bus * float(rng.choice([1, 1, 0.8, 0.55])), int(rng.choice([5, 20, 100, 300])))
    weights = rng.choice([None, None, "int8", "int4"]) if chip.hardware.widens else None
    return macgrid.compile(model.eval(), x, chip=replace(chip, memory=memory), weights=weights), x


CASES_PER_CHIP = 10


def random_chip(seed):
    """Small, with cores, channels and a link. Three in four have DRAM, some at a clock that makes it slow."""
    rng = np.random.default_rng(seed)
    side = int(rng.choice([4, 8, 16]))
    cores, channels = ((1, 1), (4, 4), (2, 3), (1, 2), (3, 1), (2, 2), (4, 2))[seed % 7]
    if seed % 4 == 2:
        memory, clock = Memory(float(rng.choice([3, 8, 14])) * channels, channels=channels), 1000
    else:
        memory, clock = Memory(kind="hbm2", channels=channels), int(rng.choice([1000, 1000, 16_000 // side]))
    link = Link(float(rng.choice([1, 4, 16, 32])), int(rng.choice([10, 50, 200])))
    sram = int(rng.choice([32, 128])) << 10
    design = Design("bf16", side, side)
    return Chip(design, cores=cores, vector_lanes=side, sram=sram, clock_mhz=clock, memory=memory, link=link)


def random_system(seed, chip=None, largest=256):
    """A model on a ring of chips. `CASES_PER_CHIP` seeds share the hardware, with other memories and wires round it."""
    chip = chip or random_chip(seed // CASES_PER_CHIP)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    memory = replace(chip.memory, latency=int(rng.choice([5, 20, 100])))
    if memory.dram:
        memory = replace(memory, kind=str(rng.choice(["hbm2", "ddr4"])))
    link = Link(chip.link.bandwidth * rng.uniform(0.7, 1), round(chip.link.latency * rng.uniform(0.8, 1)))
    for change in ({"memory": memory}, {"link": link}):
        if replace(chip, **change).hardware == chip.hardware:
            chip = replace(chip, **change)

    model, x = random_model(rng, largest)
    weights = rng.choice([None, None, "int8", "int4"])
    chips, parallel = int(rng.choice([1, 2, 3, 4])), str(rng.choice(["tensor", "tensor", "pipeline", "data"]))
    try:
        return macgrid.compile(model.eval(), x, chip=chip, weights=weights, chips=chips, parallel=parallel), x
    except MacgridError:  # The model cannot be shared in that way.
        return macgrid.compile(model.eval(), x, chip=chip, weights=weights), x
