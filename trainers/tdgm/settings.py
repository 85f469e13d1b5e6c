"""The settings of a training run."""

from dataclasses import dataclass

from ce_runtime.encoder import ENCODER
from ce_tasks.errors import refuse
from trainers.settings import option


@dataclass(frozen=True)
class Settings:
    model_name_or_path: str = option(ENCODER, "A BERT-like multilingual encoder.")
    trained_layers: int = option(3, "How many of its top layers are trained.")
    num_train_epochs: int | None = option(None, "By default from 20 for a few hundred terms to 4 for HowNet.")
    per_device_train_batch_size: int | None = option(None, "By default 16, and 48 from 5,000 terms on.")
    learning_rate: float = option(1e-3, "The decoder's.")
    encoder_learning_rate: float = option(2e-4, "That of the encoder's top layers.")
    dropout: float = option(0.15, "In the decoder. Half as many of the input's tokens are hidden.")
    seed: int = option(0, "For the first weights, the order of the terms and dropout.")

    def __post_init__(self) -> None:
        problems = []
        for name in ("trained_layers", "num_train_epochs", "per_device_train_batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and value <= 0:
                problems.append(f"{name} must be above 0")
        if self.encoder_learning_rate < 0:
            problems.append("encoder_learning_rate cannot be negative")
        if not 0 <= self.dropout < 1:
            problems.append("dropout must be from 0 to below 1")
        refuse("Settings", problems)

    def epochs(self, terms: int) -> int:
        return self.num_train_epochs or min(20, max(4, round(800 / terms**0.5)))

    def batch_size(self, terms: int) -> int:
        return self.per_device_train_batch_size or (16 if terms < 5000 else 48)
