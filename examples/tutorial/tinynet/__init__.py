"""A model with two faults that no CPU shows. docs/tutorial.md finds them."""

import torch

HAS_GPU = torch.cuda.is_available()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)
        self.scale = torch.linspace(0, 1, 8)

    def forward(self, inputs):
        return self.linear(inputs * self.scale)
