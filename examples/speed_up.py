"""More chips help for as long as the links keep up.

python examples/speed_up.py [FILE.svg]    # needs the extra `plots`

Each point is a transformer's MLP on 8 tokens, tensor-parallel on a ring of small chips, in cycles of the RTL.
"""

import sys

import torch
from matplotlib.figure import Figure

import macgrid

COUNTS = (1, 2, 3, 4, 6, 8)
LINKS = {"fast": macgrid.Link(bandwidth=4, latency=50), "slow": macgrid.Link(bandwidth=0.25, latency=50)}

torch.manual_seed(0)
mlp = torch.nn.Sequential(torch.nn.Linear(192, 768), torch.nn.GELU(), torch.nn.Linear(768, 192))
x = torch.randn(8, 192)
figure = Figure(figsize=(7, 4.2), layout="constrained")
axes = figure.subplots()
print("link  chips   cycles  speed-up")
for name, link in LINKS.items():
    design, memory = macgrid.Design("bf16", 8, 8), macgrid.Memory(bandwidth=8)
    chip = macgrid.Chip(design, vector_lanes=8, sram=128 << 10, memory=memory, link=link)
    cycles = [macgrid.compile(mlp, x, chip=chip, chips=count, parallel="tensor").run(x).cycles for count in COUNTS]
    for count, own in zip(COUNTS, cycles, strict=True):
        print(f"{name}  {count:5}  {own:7,}  {cycles[0] / own:8.2f}")
    axes.plot(COUNTS, [cycles[0] / own for own in cycles], "o-", label=f"{name} link: {link.bandwidth} bytes a cycle")

axes.plot(COUNTS, COUNTS, "k", linewidth=1, label="ideal")
axes.set(xlabel="chips", ylabel="speed-up", title="Tensor parallelism on a ring (simulated RTL)")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "speed_up.svg", metadata={"Date": None})
