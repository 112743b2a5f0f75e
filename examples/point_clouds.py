"""Train five seeds, and draw their aggregate posteriors: python point_clouds.py [KEY=VALUE ...]"""

import sys

import torch
from matplotlib.figure import Figure

import slotkit

runs = [f"runs/points-{seed}" for seed in range(5)]
figure = Figure(figsize=(12, 2.6), layout="constrained")
for seed, (run, panel) in enumerate(zip(runs, figure.subplots(1, 5), strict=True)):
    slotkit.train("points_psa_quick", out=run, overrides=[f"seed={seed}", *sys.argv[1:]])
    posterior = slotkit.aggregate_posterior(run)
    lows, highs = posterior.sample(2000).aminmax(dim=0)
    x, y = (torch.linspace(low - 1, high + 1, 80) for low, high in zip(lows, highs, strict=True))
    density = posterior.log_prob(torch.cartesian_prod(x, y)).view(80, 80).T
    panel.contourf(x, y, density.clamp_min(-12), levels=12, cmap="Blues")
    panel.set_title(f"seed {seed}")
figure.savefig("runs/posteriors.png")

for row in slotkit.compare(runs, identifiability=True, untrained=True).rows:
    for measure in ("smcc", "r2", "smcc_truth", "reconstruction.p_mse"):
        print(row.name, measure, "{:.3f} ± {:.3f}".format(*row.summary(measure)))
    print("chance:", row.chance)
