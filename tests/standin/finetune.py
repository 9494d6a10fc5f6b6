"""Fine-tune a real model's last layer on the CPU, while a stand-in GPU is kept at work. It has no Wattsmith call.

It notes each step in `steps.txt`, and ends when a file called `stop` appears.
"""

import ctypes
import gc
import os
import sys
from contextlib import suppress

gc.disable()  # collecting PyTorch's objects takes a quarter of a short job

from transformers import (  # noqa: E402
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

REVIEWS = {"a fine film": 1, "a dull film": 0, "I loved it": 1, "I hated it": 0}


def first_gpu():
    """As CUDA would find it: the first whose device file opens."""
    for index in range(8):
        with suppress(OSError), open(f"{os.environ['STANDIN_DEV']}/nvidia{7 - index}"):
            return index
    sys.exit("no GPU")


class OnTheGpu(TrainerCallback):
    library, mask = ctypes.CDLL("libnvidia-ml.so.1"), 1 << first_gpu()

    def on_step_begin(self, args, state, control, **_):
        self.library.standin_step(self.mask, ctypes.c_double(0.2))

    def on_step_end(self, args, state, control, **_):
        with open("steps.txt", "a") as file:  # Slurm drops the last output of a job that is cancelled
            print(state.global_step, file=file)
        control.should_training_stop = os.path.exists("stop")


set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForSequenceClassification.from_pretrained(sys.argv[1], num_labels=2)
model.base_model.requires_grad_(False).encoder.layer[-1].requires_grad_(True)
data = [{**tokenizer(text), "labels": label} for text, label in REVIEWS.items()]
options = TrainingArguments(
    "output", max_steps=1000, learning_rate=1e-3, save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True
)
trainer = Trainer(model, options, train_dataset=data, processing_class=tokenizer, callbacks=[OnTheGpu()])
trainer.train()
print("learnt", trainer.predict(data).predictions.argmax(-1).tolist() == list(REVIEWS.values()))
