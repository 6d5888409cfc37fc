"""A buffer moves with its module."""

import torch


class Positions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.linspace(0, 1, 8))

    def forward(self, tokens):
        return tokens + self.table


print(Positions().cuda()(torch.ones(2, 8, device="cuda")).shape)
