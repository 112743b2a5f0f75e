import torch

import slotkit

model = slotkit.build("psa_proj", encoder="cnn", decoder="broadcast", image_size=32, slot_dim=32)
optimizer = torch.optim.Adam(model.parameters(), lr=4e-4)

output = model(torch.rand(4, 3, 32, 32))  # floats in [0, 1]
output.loss.backward()
optimizer.step()
print(output.slots.shape, output.grouping.masks.shape)

model.save("runs/by-hand")
model = slotkit.load("runs/by-hand")
