"""Waits for the side stream before it uses the batch."""

import torch

loader = torch.cuda.Stream()
with torch.cuda.stream(loader):
    batch = torch.ones(64, 64).pin_memory().cuda(non_blocking=True)
torch.cuda.current_stream().wait_stream(loader)
batch.record_stream(torch.cuda.current_stream())
total = batch.sum()
print(total.item())
