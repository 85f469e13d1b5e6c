"""The papers' models, and how lm-eval reaches each."""

import os
import shlex
from dataclasses import dataclass
from typing import Any

from ce_tasks.errors import InputError


@dataclass(frozen=True)
class OpenModel:
    model: str
    max_length: int
    chat: bool = True


@dataclass(frozen=True)
class HostedModel:
    model: str
    key_variable: str
    url_variable: str
    url: str | None = None

    def arguments(self) -> dict[str, Any]:
        """The --model_args of ce-api."""
        url = os.environ.get(self.url_variable) or self.url
        if not url:
            raise InputError(f"Set {self.url_variable} to an OpenAI-compatible API that serves {self.model}")
        return {"model": self.model, "base_url": chat_url(url), "key_variable": self.key_variable}


def chat_url(url: str) -> str:
    return f"{url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"


PRESETS: dict[str, OpenModel | HostedModel] = {
    "gpt2-xl": OpenModel("openai-community/gpt2-xl", 1024, chat=False),
    "llama3-8b": OpenModel("meta-llama/Meta-Llama-3-8B", 8192, chat=False),
    "qwen2.5-32b": OpenModel("Qwen/Qwen2.5-32B-Instruct", 8192),
    "smollm2-135m": OpenModel("HuggingFaceTB/SmolLM2-135M-Instruct", 8192),
    "gpt-4o": HostedModel("gpt-4o-2024-08-06", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    # DeepSeek's own API has put later models behind V3's name, so the weights must come from another host.
    "deepseek-v3": HostedModel("deepseek-ai/DeepSeek-V3", "DEEPSEEK_V3_API_KEY", "DEEPSEEK_V3_BASE_URL"),
}


def preset(name: str) -> OpenModel | HostedModel:
    if name.lower() not in PRESETS:
        raise InputError(f"{name!r} is not a preset. They are {', '.join(PRESETS)}")
    return PRESETS[name.lower()]


def command(back_end: str, arguments: dict[str, Any], chat: bool, tasks: str) -> str:
    """The lm_eval command line, quoted for a shell."""
    if with_comma := [value for value in arguments.values() if "," in str(value)]:
        raise InputError(f"lm_eval's --model_args cannot take the comma in {with_comma[0]}")
    model_args = ",".join(f"{name}={value}" for name, value in arguments.items())
    words = ["lm_eval", "--model", back_end, "--model_args", model_args]
    if chat:
        words.append("--apply_chat_template")
    return shlex.join([*words, "--tasks", tasks])
