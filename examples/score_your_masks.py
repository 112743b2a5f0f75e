import torch

import slotkit

truth = torch.tensor([[[1, 1, 255, 0]]])  # B H W; 0 is background and 255 is void
predicted = torch.tensor([[[0, 0, 0, 1]]])

print(slotkit.metrics.mbo(predicted, truth))  # 1.0
print(slotkit.metrics.mbo(predicted, truth, void="background"))  # 0.667

scores = slotkit.metrics.MaskScores()
for masks, instances in [(predicted, truth)] * 3:  # labels B H W, or soft masks B K h w
    scores.update(masks, instances)
print(scores.compute())
