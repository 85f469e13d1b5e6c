"""`ce-eval serve`: a vLLM server on this machine alone, from its start to a clean stop."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ce_adapters.presets import HostedModel, OpenModel, command, preset
from ce_tasks.errors import InputError

if TYPE_CHECKING:
    from ce_adapters.vllm_settings import Served

HOST = "127.0.0.1"
_ENVIRONMENT = {"VLLM_HOST_IP": HOST, "VLLM_NO_USAGE_STATS": "1"}
_SECONDS_TO_STOP = 30


def serve(name: str, model: str | None, adapter: str | None, port: int, flags: Sequence[str] = ()) -> None:
    """Print the lm_eval command once it would work, and run until interrupted. `flags` go to `vllm serve`."""
    chosen = preset(name)
    if model:
        chosen = replace(chosen, model=model)
    if isinstance(chosen, HostedModel):
        if adapter or flags:
            raise InputError(f"{name} runs at its provider, so it takes no adapter and no vLLM flags")
        _print_hosted_command(name, chosen)
        return

    program = shutil.which("vllm", path=Path(sys.executable).parent) or shutil.which("vllm")
    if not program:
        raise InputError("vLLM is not installed. In a clone, run: pip install '.[vllm]'")
    _require_free_port(port)
    if adapter and not model:
        _require_base(chosen.model, adapter)
    # These import torch, for which a hosted preset need not wait.
    from ce_adapters import vllm_settings
    from ce_runtime.loading import Checkpoint

    served_name = f"{name}+{Path(adapter).resolve().name}" if adapter else chosen.model
    served = vllm_settings.prepare(Checkpoint.find(chosen.model, adapter))
    if not flags and find_spec("vllm"):
        vllm_settings.require_room_on_gpus(served, served.dtype, gpus=1)
    model_flags = [*served.flags(served_name), "--max-model-len", str(chosen.max_length)]
    with _run_until_interrupted(
        [program, "serve", *model_flags, *flags, "--host", HOST, "--port", str(port)]
    ) as server:
        card = _wait_until_ready(server, port, served_name)
        _print_local_command(chosen, served, served_name, port, card["max_model_len"])
        raise InputError(f"vLLM stopped with status {server.wait()}")


def _print_hosted_command(name: str, chosen: HostedModel) -> None:
    arguments = chosen.arguments()
    print(f"{name} needs no server. With your key in {chosen.key_variable}, run:", file=sys.stderr)
    print(command("ce-api", arguments, chat=True, tasks="conceptenrich_gen,sememe_quintuple"))


def _print_local_command(chosen: OpenModel, served: Served, served_name: str, port: int, max_length: int) -> None:
    arguments = {
        "model": served_name,
        "base_url": f"http://{HOST}:{port}/v1/completions",
        "tokenizer": served.tokenizer,
        "tokenizer_backend": "huggingface",
        "max_length": max_length,
        "add_bos_token": not (chosen.chat and served.template_writes_bos()),  # As hf decides for each text.
        "num_concurrent": 32,
    }
    print("The server is ready, and Ctrl-C stops it. Run:", file=sys.stderr)
    line = command("local-completions", arguments, chosen.chat, "conceptenrich,sememe_quintuple")
    # lm-eval would send a real key to this server, and log it if a request failed.
    print(f"OPENAI_API_KEY=unused {line}", flush=True)


def _wait_until_ready(server: subprocess.Popen[bytes], port: int, served_name: str) -> dict[str, Any]:
    """Returns the model's card."""
    while not (card := _fetch_model_card(port, served_name)):
        if server.poll() is not None:
            raise InputError(f"vLLM stopped with status {server.returncode} before it was ready. Its log is above")
        time.sleep(0.25)
    return card


def _require_base(model: str, adapter: str) -> None:
    """An adapter fits any model of its base's shape, and means nothing on the others."""
    from ce_runtime.adapters import load_adapter_config

    base = load_adapter_config(adapter).base_model_name_or_path
    if base and base.split("/")[-1].lower() != model.split("/")[-1].lower():
        raise InputError(f"{adapter} was trained on {base}, and this preset is {model}. Name the base with --model")


def _require_free_port(port: int) -> None:
    """Another server there would pass the health check, and be scored under this model's name."""
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another with --port") from None


def _fetch_model_card(port: int, served_name: str) -> dict[str, Any] | None:
    """None until the server is healthy. The first card is the base model's, whose length an adapter shares."""
    try:
        _get(port, "/health")
        cards = json.loads(_get(port, "/v1/models"))["data"]
    except OSError, http.client.HTTPException:
        return None
    if served_name not in [card["id"] for card in cards]:
        raise InputError(f"vLLM does not serve {served_name}. Leave its names to ce-eval")
    return dict(cards[0])


def _get(port: int, path: str) -> bytes:
    with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status == 401:
            raise InputError("vLLM asks for a key, which a server on 127.0.0.1 does without. Unset VLLM_API_KEY")
        if response.status != 200:
            raise OSError(response.status)
        return response.read()


@contextmanager
def _run_until_interrupted(arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """vLLM starts workers, so it gets a process group, all of which is stopped."""
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    old_handlers = [signal.signal(stop_signal, signal.default_int_handler) for stop_signal in stop_signals]
    server = subprocess.Popen(arguments, env=_ENVIRONMENT | os.environ, stdout=sys.stderr, start_new_session=True)
    try:
        with suppress(KeyboardInterrupt):
            yield server
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(server.pid, signal.SIGTERM)
            server.wait(_SECONDS_TO_STOP)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        for stop_signal, handler in zip(stop_signals, old_handlers, strict=True):
            signal.signal(stop_signal, handler)
