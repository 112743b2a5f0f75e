"""Train every row of the study, and print its P-MSE: python pentomino_study.py [KEY=VALUE ...]"""

import sys

import slotkit

WIDE_WAE = ["model.grouper=wae", "model.encoder.width=32"]
ROWS = {
    "fgseg": ("pentomino_fgseg_quick", []),
    "wae": ("pentomino_wae_quick", []),
    "wide_wae": ("pentomino_fgseg_quick", WIDE_WAE),
    "one_shape": ("pentomino_fgseg_quick", ["data.hold_out=one_novel_shape"]),
    "three_shapes": ("pentomino_fgseg_quick", ["data.hold_out=three_novel_shapes"]),
    "six_shapes": ("pentomino_fgseg_quick", ["data.hold_out=six_novel_shapes"]),
}

for name, (recipe, changes) in ROWS.items():
    runs = [f"runs/{name}-{seed}" for seed in range(3)]
    for seed, run in enumerate(runs):
        slotkit.train(recipe, out=run, overrides=[*changes, f"seed={seed}", *sys.argv[1:]])
    for split in ("val", "test"):
        (row,) = slotkit.compare(runs, overrides={"eval.split": split}).rows
        print(name, split, "{:.2f} ± {:.2f}".format(*row.summary("reconstruction.p_mse")))
