"""One run, from its settings to a saved and measured model."""

import copy
import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import jsonlines
import torch
from accelerate.utils import broadcast_object_list
from accelerate.utils.memory import clear_device_cache
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import set_seed
from transformers.pytorch_utils import Conv1D

from ce_runtime.devices import using_device
from ce_runtime.language_model import LanguageModel
from ce_runtime.merging import save_merged
from ce_tasks.concepts.records import Concept, taught_key
from ce_tasks.errors import InputError, refuse
from ce_tasks.files.atomic import draft_for
from ce_tasks.files.weights import weights_hash
from ce_tasks.hashing import fingerprint
from trainers.enrich import distillation, explanations
from trainers.enrich.card import model_card
from trainers.enrich.checkpoints import is_whole, last_whole_checkpoint
from trainers.enrich.config import EnrichConfig
from trainers.enrich.folder import TEACHING, RunFolder
from trainers.enrich.measures import summarise
from trainers.enrich.objective import Objective
from trainers.enrich.opening import find_checkpoint, open_model, require_room_to_train, settle_with_model, weights_dtype
from trainers.enrich.report import REPORT, begin_report, finish_report, read_report
from trainers.enrich.report_card import REPORT_CARD, render_report_card
from trainers.enrich.sources import choose_subject, read_taught
from trainers.enrich.texts import Sense
from trainers.enrich.trainer import EnrichTrainer

_EXPLANATIONS = "explanations.jsonl"


def enrich(config: EnrichConfig) -> dict[str, Any]:
    """Train, or go on with the run that the output folder holds. Returns the run's record."""
    concepts = read_taught(config.concepts, config.encoding)
    senses = [Sense.of(concept) for concept in concepts]
    if config.objective != "mem":
        explanations.check(senses, config.explanations)
    inputs = (config.model_name_or_path, find_checkpoint(config).base)
    if any(Path(name).resolve().is_relative_to(Path(config.output_dir).resolve()) for name in inputs):
        raise InputError("The output folder holds the base model. Choose another --output_dir")
    settle_with_model(config)
    settings = config.deciding() | {"data_sha256": fingerprint([astuple(sense) for sense in senses])}
    output = RunFolder(config.output_dir)
    first = config.process_index == 0
    with ExitStack() as stack:
        stack.enter_context(using_device(config.device))
        place = None
        if first:
            stack.enter_context(output.lock())
            place = output.place_for(settings, _base_model(config), config.overwrite_output_dir).path
        folder = RunFolder(_from_first(place))
        if not _from_first(folder.record()["finished"] if first else None):
            working = copy.copy(config)
            working.output_dir = str(folder.path)
            _train(working, folder, concepts, senses)
            clear_device_cache(garbage_collection=True)  # In every process: the saved model may need all devices.
            if first:
                _finish(working, folder, concepts)
        if first and folder.path != output.path:
            output.adopt_replacement()
        return _from_first(output.record() if first else None)  # type: ignore[no-any-return]


def _base_model(config: EnrichConfig) -> dict[str, Any]:
    checkpoint = find_checkpoint(config)
    facts = {"sha256": weights_hash(checkpoint.base, checkpoint.revision), "is_folder": Path(checkpoint.base).is_dir()}
    if checkpoint.adapter:
        facts["adapter_sha256"] = weights_hash(checkpoint.adapter, checkpoint.adapter_revision)
    return facts


def _train(config: EnrichConfig, folder: RunFolder, concepts: list[Concept], senses: list[Sense]) -> None:
    first = config.process_index == 0
    require_room_to_train(config)
    if config.shards_model:
        if first:
            _run_frozen(open_model(config), config, folder, concepts, senses)
            clear_device_cache(garbage_collection=True)
        _from_first(None)
    lm = open_model(config, to_shard=config.shards_model)
    _require_targets(lm.model, config.lora_target_modules or [])
    if first and not config.shards_model:
        _run_frozen(lm, config, folder, concepts, senses)
    lm.packed = _from_first(lm.packed)
    trainer = make_trainer(lm, config, *_read_prepared(folder, senses))
    trainer.train(resume_from_checkpoint=_from_first(last_whole_checkpoint(folder.path) if first else None))
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped)  # Under FSDP, all processes take part.
    if first:
        trained = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False, keep_torch_compile=False)
        saved = folder.publish(partial(_save, trained, weights, lm.tokenizer, config))
        folder.note_model(name for name in saved if name != "README.md")
        taught = [taught_key(one.concept, one.new_definition) for one in concepts]
        folder.note(log=trainer.state.log_history, concepts=taught)


def _require_targets(model: Any, targets: Sequence[str]) -> None:
    """peft passes over a name that matches no layer, unless none does."""
    names = [name for name, _ in model.named_modules()]
    layers = {name.split(".")[-1] for name, one in model.named_modules() if isinstance(one, torch.nn.Linear | Conv1D)}
    absent = [
        one for one in targets if one != "all-linear" and not any(f".{name}".endswith(f".{one}") for name in names)
    ]
    refuse(
        "--lora_target_modules",
        [f"the model has no layer {name}. Its linear layers are {', '.join(sorted(layers))}" for name in absent],
    )


def make_trainer(
    lm: LanguageModel, config: EnrichConfig, senses: Sequence[Sense], teaching: distillation.Teaching | None = None
) -> EnrichTrainer:
    set_seed(config.seed)
    model = lm.model
    if config.use_peft and not isinstance(model, PeftModel):
        targets = config.lora_target_modules
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=config.lora_r,
            lora_alpha=config.lora_alpha,
            target_modules="all-linear" if targets in (None, ["all-linear"]) else targets,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        )
        try:
            model = get_peft_model(model, lora)
        except ValueError as error:  # Such as a target that is a block, and not a layer.
            raise InputError(f"--lora_target_modules: {' '.join(str(error).split())[:300]}") from None
    if teaching and "lm_head" in (config.lora_target_modules or ()):
        raise InputError("Distillation keeps the output layer frozen. Take lm_head out of --lora_target_modules")
    if teaching:  # Hidden states stand for logits only while the output layer stays as it is.
        model.get_output_embeddings().requires_grad_(False)
    return EnrichTrainer(model, config, Objective(lm, senses, config.objective != "mem", teaching))


def _from_first(value: Any) -> Any:
    """The first process's value. The others wait here for it."""
    return broadcast_object_list([value])[0]


def _publish_text(folder: RunFolder, name: str, text: str) -> None:
    folder.publish(lambda stage: (stage / name).write_text(text, encoding="utf-8"))


def _run_frozen(
    lm: LanguageModel, config: EnrichConfig, folder: RunFolder, concepts: list[Concept], senses: list[Sense]
) -> None:
    """All that needs the untrained model. Each result is saved, so a resumed run does not make it again."""
    if config.report and not read_report(folder.path):
        _publish_text(folder, REPORT, json.dumps(begin_report(lm, choose_subject(config.concepts, concepts))))
    if config.explanations != "given" and not (folder.path / _EXPLANATIONS).exists():
        make = explanations.shuffled if config.explanations == "shuffled" else partial(explanations.generated, lm)
        rows = zip(senses, make(senses, config.seed), strict=True)
        lines = "".join(json.dumps({"concept": sense.word, "explanation": text}) + "\n" for sense, text in rows)
        _publish_text(folder, _EXPLANATIONS, lines)
    if config.distills and not is_whole(folder.path / TEACHING):
        folder.publish(lambda stage: torch.save(distillation.teach(lm, senses, config.seed), stage / TEACHING))


def _read_prepared(folder: RunFolder, senses: list[Sense]) -> tuple[list[Sense], distillation.Teaching | None]:
    if (folder.path / _EXPLANATIONS).exists():
        with jsonlines.open(folder.path / _EXPLANATIONS) as rows:
            senses = [replace(sense, explanation=row["explanation"]) for sense, row in zip(senses, rows, strict=True)]
    return senses, torch.load(folder.path / TEACHING) if (folder.path / TEACHING).exists() else None


def _save(model: Any, weights: dict[str, torch.Tensor], tokenizer: Any, config: EnrichConfig, stage: Path) -> None:
    if not all(weight.isfinite().all() for weight in weights.values() if weight.is_floating_point()):
        raise InputError("The last step left weights that are not finite, so no model was saved. Lower --learning_rate")
    if config.merge:
        with draft_for(stage) as adapter:
            model.save_pretrained(adapter, state_dict=weights)
            tokenizer.save_pretrained(adapter)
            trained = replace(find_checkpoint(config), adapter=str(adapter), adapter_revision=None)
            save_merged(trained, stage, weights_dtype(config), config.device if config.load_in_4bit else None)
    else:
        model.save_pretrained(stage, state_dict=weights)
        tokenizer.save_pretrained(stage)


def _finish(config: EnrichConfig, folder: RunFolder, concepts: list[Concept]) -> None:
    """Measure what was saved, not what is in memory."""
    report = read_report(folder.path)
    if report:
        report = finish_report(report, open_model(config, trained=True), choose_subject(config.concepts, concepts))
        _publish_text(folder, REPORT, json.dumps(report))
        _publish_text(folder, REPORT_CARD, f"# Report card\n\n{render_report_card(report)}\n")
        before, after = (summarise(one["observations"]) for one in (report["before"], report["after"]))
        folder.note(before=before, after=after, measured_on=report["title"])
    _publish_text(folder, "README.md", model_card(folder.record(), report))
    folder.finish()
