"""An ordinary Lightning script, which starts its own second rank."""

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        loss = torch.nn.functional.mse_loss(self.layer(batch), 3 * batch + 1)
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.4)

    def on_train_end(self):
        self.print(self.device.type, *(round(p.item(), 1) for p in self.parameters()))


data = torch.utils.data.DataLoader(torch.linspace(-1, 1, 64)[:, None], 8, shuffle=True)
trainer = lightning.Trainer(
    accelerator="gpu", devices=2, strategy="ddp", max_epochs=10, enable_progress_bar=False
)
trainer.fit(Line(), data)
