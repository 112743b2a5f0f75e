"""Train each method on sprites, and compare them: python sprites_study.py [KEY=VALUE ...]"""

import sys

import slotkit

PSA = "{name='psa', iterations=6, eval_iterations=12, sparsity=0.002, threshold=0.001}"
NO_ARD = ["model.grouper.sparsity=0", "model.grouper.threshold=0"]
METHODS = {
    "Additive AE": ("sprites_additive_ae_quick", []),
    "SA": ("sprites_sa_quick", []),
    "SA-NoA": ("sprites_sa_noa_quick", []),
    "PSA": ("sprites_psa_quick", [f"model.grouper={PSA}"]),
    "PSA-Proj": ("sprites_psa_quick", []),
    "PSA-Proj, no ARD": ("sprites_psa_quick", NO_ARD),
    "PSA-NoA": ("sprites_psa_noa_quick", []),
    "PSA in SLATE": ("sprites_slate_quick", []),
}

runs = []
for name, (recipe, changes) in METHODS.items():
    for seed in range(3):
        runs.append(f"runs/{name}-{seed}")
        slotkit.train(recipe, out=runs[-1], overrides=[*changes, f"seed={seed}", *sys.argv[1:]])
for row in slotkit.compare(runs, identifiability=True, plot="runs/contrast.png").rows:
    print(row.name, {measure: row.summary(measure) for measure in row.values}, row.chance)
