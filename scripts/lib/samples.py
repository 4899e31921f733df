"""Write the sample runs that scripts/demo mounts into the folder that is given."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from support.files import into_tar

LEARNING_RATE = 0.001


def train(seed: int, saves: int, steps: int) -> Iterator[dict[str, Any]]:
    """Yield the state every `steps` steps. There is so little data that the model overfits."""
    torch.manual_seed(seed)
    inputs = torch.randn(320, 8)
    targets = inputs.sum(1, keepdim=True).sin() + inputs[:, :1] + 0.3 * torch.randn(320, 1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    loss = torch.nn.MSELoss()
    for step in range(1, saves * steps + 1):
        optimizer.zero_grad()
        loss(model(inputs[:64]), targets[:64]).backward()
        optimizer.step()
        if step % steps == 0:
            yield {
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "step": step,
                "val_loss": loss(model(inputs[64:]), targets[64:]).item(),
            }


def write_folders(run: Path) -> None:
    for state in train(seed=1, saves=4, steps=100):
        folder = run / f"{state['step']:06}"
        folder.mkdir(parents=True)
        save_file(state["model"], folder / "model.safetensors", {"format": "pt"})
        torch.save(state["optimizer"], folder / "optimizer.pt")
        torch.save({key: state[key] for key in ("step", "val_loss")}, folder / "state.pth")
    (run / "params.yaml").write_text(f"optimizer: adam\nlearning_rate: {LEARNING_RATE}\n")

    into_tar(run / "000100")

    # As a job that was killed while it wrote the first file would leave it.
    unfinished = run / "000400"
    os.truncate(unfinished / "model.safetensors", 1000)
    (unfinished / "optimizer.pt").unlink()
    (unfinished / "state.pth").unlink()


def write_files(run: Path) -> None:
    run.mkdir(parents=True)
    for state in train(seed=2, saves=4, steps=400):
        torch.save(state, run / f"checkpoint-{state['step']}.pth")


if __name__ == "__main__":
    write_folders(Path(sys.argv[1], "exp1"))
    write_files(Path(sys.argv[1], "exp2"))
