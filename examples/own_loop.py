import torch

import slotkit

model = slotkit.build("psa_proj", encoder="cnn", decoder="mlp", image_size=32, slot_dim=16)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
sprites = slotkit.open_dataset("sprites_demo")

for step in range(3):
    images = sprites.inputs(range(8 * step, 8 * step + 8), [0] * 8)
    features = model.encoder(images)
    grouping = model.grouper(features, model.prior(features, 5))
    decoding = model.decoder(grouping, features)
    loss = (decoding.reconstruction - features.target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# The grouper alone, on tokens of your own
tokens = torch.randn(2, 7 * 7, 16)
features = slotkit.Features(tokens=tokens, grid=(7, 7), inputs=tokens, target=tokens)
print(model.grouper(features, torch.randn(2, 4, 16)).masks.shape)
