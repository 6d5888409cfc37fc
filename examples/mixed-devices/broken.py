"""A plain attribute stays on the CPU when its module moves."""

import torch


class Positions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.linspace(0, 1, 8)

    def forward(self, tokens):
        return tokens + self.table  # reported: mixed-devices


print(Positions().cuda()(torch.ones(2, 8, device="cuda")).shape)
