"""The settings of a run: ours, on top of transformers' TrainingArguments."""

import math
import os
import re
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from transformers import TrainingArguments, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks

from ce_runtime.loading import Checkpoint
from ce_runtime.precision import needs_float32
from ce_runtime.transformers_internals import forbid_data_parallel
from ce_tasks.errors import InputError, refuse
from trainers.enrich.sources import NAMED_SETS
from trainers.settings import option, switch

_DECIDING = (
    "model_name_or_path model_revision objective explanations alpha apply_chat_template distill_weight "
    "use_peft lora_r lora_alpha lora_target_modules load_in_4bit merge learning_rate num_train_epochs max_steps "
    "lr_scheduler_type lr_scheduler_kwargs warmup_steps optim optim_args weight_decay adam_beta1 adam_beta2 "
    "adam_epsilon max_grad_norm seed bf16 fp16 concepts_per_step"
)
_DECIDING_WHERE_SET = ("neftune_noise_alpha", "optim_target_modules")
_ALSO_APPLIED = re.compile(
    r"output_dir|per_device_train_batch_size|gradient_accumulation_steps|(gradient|activation)_checkpointing.*|tf32"
    r"|torch_.*|(use_)?liger_kernel.*|logging_(?!nan).*|log_.*|disable_tqdm|report_to|run_name|project|trackio_.*"
    r"|save_(strategy|steps|total_limit|on_each_node)|enable_jit_checkpoint|full_determinism|use_cpu|do_train"
    r"|debug|accelerator_config|ddp_.*|fsdp.*|local_rank|skip_memory_metrics"
)
"""The other TrainingArguments that have an effect here. The losses, the batches and the evaluation are our own."""
_ABOVE_ZERO = (
    *("distill_weight", "lora_r", "lora_alpha", "learning_rate", "num_train_epochs", "per_device_train_batch_size"),
    "gradient_accumulation_steps",
)
_CONCEPTS_PER_BATCH = 2
_OPTIMIZERS_WITHOUT_BETAS = ("sgd", "adagrad", "adafactor", "rmsprop")


@dataclass
class EnrichConfig(TrainingArguments):
    model_name_or_path: str = option("", "The model or adapter to teach: a hub name or a folder.")
    model_revision: str = option("main", "Its branch, tag or commit on the hub.")
    concepts: str | None = option(None, "A file of concepts, invented or newterm. By default, the bundled ones.")
    encoding: str | None = option(None, "That file's, if it is text and not UTF-8, such as gbk or windows-1252.")
    objective: Literal["mem", "mem+ref", "mem+ref+distill"] = option("mem+ref", "The losses to train on.")
    explanations: Literal["given", "self", "shuffled"] = option(
        "given", "For L_ref: the file's, the frozen model's own, or other concepts' as a control."
    )
    alpha: float = option(None, "The loss is alpha * L_mem + (1 - alpha) * L_ref. By default 0.5, and 1 for mem.")
    distill_weight: float = option(None, "The weight of the distillation loss. By default 10.")
    apply_chat_template: bool = option(False, "Train inside the model's chat format, as lm_eval's flag evaluates.")
    use_peft: bool = option(False, "Train a LoRA adapter.")
    lora_r: int = option(None, "The adapter's rank. By default 16.")
    lora_alpha: int = option(None, "The adapter's scale, times its rank. By default 32.")
    lora_target_modules: list[str] | None = option(None, "The layers to adapt. By default, all linear ones.")
    load_in_4bit: bool = option(False, "QLoRA: hold the base model in NF4. Needs bitsandbytes.")
    merge: bool = option(False, "Save the adapter merged into a whole model.")
    cuda_graph: bool = option(False, "Replay each step as one CUDA graph.")
    report: bool = option(True, "Measure the model before and after.")
    overwrite_output_dir: bool = option(False, "Replace the run that the output folder holds.")

    learning_rate: float | None = option(None, "By default 1e-4, and ten times that with --use_peft.")
    bf16: bool | None = switch("Mixed precision. By default, on where CUDA supports it, but not for GPT-2.")
    num_train_epochs: float = option(None, "Passes over the concepts. By default 1, and 3 with distillation.")
    per_device_train_batch_size: int = option(None, "Concepts in a device's batch. By default 2 over all devices.")
    adam_beta1: float = option(0.5, "Low, since one step's concepts say little about the next one's.")
    warmup_steps: float = option(0.1, "Warm-up steps or, below 1, their share of all steps.")
    logging_steps: float = option(10, "Steps between log entries.")
    save_strategy: str = option("epoch", "When to save a checkpoint to resume from: epoch, steps or no.")
    save_total_limit: int | None = option(1, "Checkpoints to keep while the run lasts.")
    ddp_timeout: int = option(4 * 3600, "Seconds that other processes wait while the first runs the frozen model.")
    ddp_find_unused_parameters: bool | None = option(False, "Needed only by models with unused experts.")

    def __post_init__(self) -> None:
        idle = self._idle_flags()
        self._left_open = {name for name in self._defaults() if getattr(self, name) is None}
        for name in self._left_open:
            setattr(self, name, self._defaults()[name])
        checks = {
            "--model_name_or_path is required": not self.model_name_or_path,
            "--output_dir is required": not self.output_dir,
            "--objective is mem, mem+ref or mem+ref+distill": self.objective not in _choices("objective"),
            "--explanations is given, self or shuffled": self.explanations not in _choices("explanations"),
            "--alpha lies between 0 and 1": not 0 <= self.alpha <= 1,
            "--objective mem has no L_ref, so it takes no --alpha or --explanations": self.objective == "mem"
            and (self.alpha != 1 or self.explanations != "given"),
            "--load_in_4bit and --merge need --use_peft": (self.load_in_4bit or self.merge) and not self.use_peft,
            **{f"--{name} must be above 0": not getattr(self, name) > 0 for name in _ABOVE_ZERO},
        }
        refuse("These settings cannot be trained", [problem for problem, found in checks.items() if found] + idle)
        if self.bf16 is None:
            self.bf16 = self._suits_bf16()
        super().__post_init__()
        if "per_device_train_batch_size" in self._left_open:
            self.per_device_train_batch_size = math.ceil(_CONCEPTS_PER_BATCH / self.world_size)
        if self.load_in_4bit and self.shards_model:
            raise InputError("FSDP cannot shard 4-bit weights. Leave out one of the two")
        self.logging_nan_inf_filter = False  # Such a loss stops the run, and the filter waits for the device.
        forbid_data_parallel(self)  # Several GPUs are used through `accelerate launch`.
        if self.cuda_graph and self.device.type != "cuda":
            raise InputError("--cuda_graph needs a CUDA device")
        self._try_schedule_and_trackers()

    def _suits_bf16(self) -> bool:
        if self.fp16 or self.use_cpu or not torch.cuda.is_available():
            return False
        architecture = Checkpoint.find(self.model_name_or_path, revision=self.model_revision).config()
        return torch.cuda.is_bf16_supported(including_emulation=False) and not needs_float32(architecture)

    def continue_adapter(self, adapter: Any) -> None:
        """Take the settings of the adapter that is trained further, whose shape no flag can change."""
        given = sorted({"lora_r", "lora_alpha"} - self._left_open)
        if self.lora_target_modules:
            given.append("lora_target_modules")
        refuse(f"{self.model_name_or_path} is an adapter", [f"--{name} cannot change it" for name in given])
        self.lora_r = getattr(adapter, "r", self.lora_r)
        self.lora_alpha = getattr(adapter, "lora_alpha", self.lora_alpha)

    def _try_schedule_and_trackers(self) -> None:
        """Trainer would find these mistakes only after the frozen model's work, and with a traceback."""
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=self.learning_rate or 1)
        try:
            get_scheduler(self.lr_scheduler_type, optimizer, 1, 10, dict(self.lr_scheduler_kwargs or {}))
        except (TypeError, ValueError) as error:
            raise InputError(f"--lr_scheduler_kwargs: {error}") from None
        try:
            for tracker in get_reporting_integration_callbacks(self.report_to):
                tracker()
        except (RuntimeError, ImportError) as error:
            raise InputError(f"--report_to: {error}") from None

    def _defaults(self) -> dict[str, Any]:
        """For the flags that must be told from their defaults, or whose defaults depend on others."""
        return {
            "alpha": 1.0 if self.objective == "mem" else 0.5,
            "distill_weight": 10.0,
            "per_device_train_batch_size": _CONCEPTS_PER_BATCH,
            "lora_r": 16,
            "lora_alpha": 32,
            "learning_rate": 1e-3 if self.use_peft else 1e-4,
            "num_train_epochs": 3.0 if self.distills else 1.0,
        }

    def _idle_flags(self) -> list[str]:
        """A line for each flag that was given and would have no effect."""
        needs: dict[str, str] = {}
        if not self.use_peft:
            needs |= dict.fromkeys(("lora_r", "lora_alpha", "lora_target_modules"), "--use_peft")
        if not self.distills:
            needs["distill_weight"] = "--objective mem+ref+distill"
        if not self.concepts or self.concepts in NAMED_SETS:
            needs["encoding"] = "--concepts with a file of yours"
        if Path(self.model_name_or_path).is_dir():
            needs["model_revision"] = "a model on the hub"
        if self.optim.startswith("adamw_torch"):
            needs["optim_args"] = "an --optim that takes arguments"
        if self.save_strategy != "steps":
            needs["save_steps"] = "--save_strategy steps"
        if self.lr_scheduler_type == "constant":
            needs["warmup_steps"] = "--lr_scheduler_type constant_with_warmup"
        if self.optim in _OPTIMIZERS_WITHOUT_BETAS:
            needs |= dict.fromkeys(("adam_beta1", "adam_beta2", "adam_epsilon"), "an --optim of Adam's kind")
        stock = {one.name for one in fields(TrainingArguments)} - {*_DECIDING.split(), *_DECIDING_WHERE_SET}
        problems = []
        for one in fields(self):
            default = one.default if one.default_factory is MISSING else one.default_factory()
            # HfArgumentParser turns a default of "no" into False.
            if not one.init or getattr(self, one.name) in (default, False if default == "no" else default):
                continue
            if one.name in needs:
                problems.append(f"--{one.name} needs {needs[one.name]}")
            elif one.name == "resume_from_checkpoint":
                problems.append("--resume_from_checkpoint is not needed: the same command resumes")
            elif one.name in stock and not _ALSO_APPLIED.fullmatch(one.name):
                problems.append(f"--{one.name} is not supported: this trainer has its own losses, batches and measures")
        return problems

    @property
    def distills(self) -> bool:
        return self.objective.endswith("distill")

    @property
    def concepts_per_step(self) -> int:
        """By default the same for any number of processes, since fewer and larger steps learn less."""
        per_batch = self.per_device_train_batch_size * self.world_size
        if "per_device_train_batch_size" in self._left_open:
            per_batch = _CONCEPTS_PER_BATCH
        return int(per_batch * self.gradient_accumulation_steps)

    @property
    def shards_model(self) -> bool:
        """Whether FSDP is on, by Trainer's flag or by `accelerate launch`."""
        return bool(self.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"

    def deciding(self) -> dict[str, Any]:
        """The settings that decide the weights. A run resumes under any values of the others."""
        names = [*_DECIDING.split(), *(name for name in _DECIDING_WHERE_SET if getattr(self, name) is not None)]
        return {name: getattr(self, name) for name in names}


def _choices(name: str) -> tuple[str, ...]:
    return get_args(EnrichConfig.__annotations__[name])
