"""Runs trainers.enrich under FSDP2 on gloo, for test_devices.py. Its argument is a JSON list of command lines."""

import gc
import json
import sys

import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from torch.distributed.tensor import DTensor

from trainers.enrich.__main__ import main
from trainers.enrich.trainer import EnrichTrainer

set_up, train_step = AcceleratorState.__init__, EnrichTrainer.training_step


def set_up_with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
    """accelerate turns FSDP on for several GPUs, but not for several CPU processes."""
    set_up(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin is not None:
        state.fsdp_plugin = fsdp_plugin
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP


def train_step_without_a_whole_copy(trainer, *args):
    if trainer.state.global_step == 1:
        gc.collect()
        alive = [thing for thing in gc.get_objects() if issubclass(type(thing), torch.nn.Parameter | DTensor)]
        assert any(isinstance(weight, DTensor) for weight in alive)
        whole = [weight for weight in alive if not isinstance(weight, DTensor) and not weight.is_meta]
        block_weights = [weight for weight in whole if weight.shape == (64, 32) and weight.untyped_storage().size()]
        assert not block_weights, f"process {trainer.args.process_index} holds {len(block_weights)} whole weights"
    return train_step(trainer, *args)


AcceleratorState.__init__, EnrichTrainer.training_step = set_up_with_fsdp, train_step_without_a_whole_copy
sys.exit(max(map(main, json.loads(sys.argv[1]))))
