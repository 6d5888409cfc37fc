"""Uses a batch that a side stream may still be uploading."""

import torch

loader = torch.cuda.Stream()
with torch.cuda.stream(loader):
    batch = torch.ones(64, 64).pin_memory().cuda(non_blocking=True)
total = batch.sum()  # reported: stream-race
print(total.item())
