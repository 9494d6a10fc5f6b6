"""The manual's lines for training frameworks, with the real ones, under `wattsmith run`."""

import importlib.util
import json
import re
import sys

import pytest

from tests.support.machine import NO_COLLECTING, manual_page

SNIPPETS = dict(re.findall(r"### (.*)\n\n```python\n((?s:.*?))```", manual_page("monitoring").read_text()))

NETWORK = """
import json, time, torch

def loss_of(layer, x):
    time.sleep(0.15)
    return layer(x).square().mean()
"""
TRAINER = """
import transformers

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": loss_of(super().forward, x)}

arguments = transformers.TrainingArguments(
    "out", max_steps=8, gradient_accumulation_steps=2, save_strategy="no", report_to=[], use_cpu=True
)
trainer = transformers.Trainer(Model(4, 1), arguments, train_dataset=[{"x": torch.ones(4)}] * 128)
"""
LIGHTNING = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, x):
        return loss_of(self.layer, x)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

model, batches = Model(), torch.utils.data.DataLoader(torch.ones(8, 4), 2)
"""
LOOP = """
layer = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)

def train_one_epoch():
    for _ in range(4):
        loss_of(layer, torch.ones(4)).backward()
        optimizer.step()
"""
EVENTS = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
logged = EventAccumulator("runs").Reload().Scalars("wattsmith/energy_j")[1].value
"""
CASES = {
    "Hugging Face Trainer": ("transformers", TRAINER, 'logged = trainer.state.log_history[-1]["energy_j"]'),
    "Lightning": (
        "lightning",
        LIGHTNING,
        'logged, window = float(trainer.logged_metrics["energy_j"]), trainer.callbacks[0].window',
    ),
    "A tracker": ("tensorboard", LOOP, EVENTS),
}


@pytest.mark.parametrize("title", SNIPPETS)
def test_its_steps_are_heard_and_its_energy_is_logged(machine, title):
    package, before, after = CASES[title]
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    ending = 'json.dump([logged, window.energy_j], open("logged.json", "w"))'
    (machine.folder / "train.py").write_text(
        "\n".join([NO_COLLECTING, NETWORK, before, SNIPPETS[title], after, ending])
    )
    machine.env["HF_HUB_OFFLINE"] = "1"
    done = machine.wattsmith("run", "--json", "result.json", "--", sys.executable, "train.py", timeout=300)
    assert done.returncode == 0, done.stderr
    result, (logged, energy_j) = machine.result(), json.loads((machine.folder / "logged.json").read_text())
    assert (result["signal"], result["steps"]) == ("torch", 8)
    assert 0 < logged == pytest.approx(energy_j) and logged < result["energy_j"]
