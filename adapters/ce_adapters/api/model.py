"""The back end. It reads its key from a named variable, and keeps it out of logs and results."""

import json
import os
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from tqdm import tqdm

from ce_adapters.api.asking import Asker, Question, make_client
from ce_adapters.api.pacing import Pacer, Stopped
from ce_adapters.api.responses import Rejection
from ce_adapters.api.saved import Saved, SavedAnswers
from ce_adapters.arguments import refuse_unknown
from ce_tasks.errors import InputError, refuse
from ce_tasks.harness.cache_owner import OwnsCache
from ce_tasks.harness.generation import ROOM_TO_THINK, Reply, too_little_room
from ce_tasks.harness.lm_eval_internals import current_evaluation
from ce_tasks.harness.thinking import without_thinking
from ce_tasks.hashing import fingerprint

_SEEDS_A_RUN = 1000
_ENOUGH_TO_TELL = 16
"""The answers after which a limit that leaves nearly all of them empty ends the run, before the rest is paid for."""


class Chat(str):
    """A conversation as JSON, since lm-eval wants a prompt to be text."""


class ChatAPI(OwnsCache):
    tells_cuts = True
    tokenizer_name = ""

    def __init__(
        self,
        model: str | None = None,
        base_url: str | None = None,
        key_variable: str | None = None,
        num_concurrent: int = 8,
        max_retries: int = 10,
        timeout: float = 600,
        seed: int = 1234,
        max_gen_toks: int | None = None,
        max_length: int | None = None,
        think_end_token: str | None = None,
        header: dict[str, str] | None = None,
        verify_certificate: bool = True,
        ca_cert_path: str | None = None,
        reuse_answers: bool = True,
        **others: Any,
    ) -> None:
        """`max_length` is read by our tasks, which count a prompt in bytes."""
        super().__init__()
        refuse_unknown("ce-api", others, type(self))
        if not (model and base_url and key_variable):
            raise InputError("ce-api needs --model_args model=NAME,base_url=URL,key_variable=VARIABLE")
        checks = {
            "base_url starts with https:// or http://": not re.match("https?://", base_url),
            "num_concurrent is a number above 0": not isinstance(num_concurrent, int) or num_concurrent < 1,
            "timeout is a number of seconds": not isinstance(timeout, int | float),
            "header maps names to values": not isinstance(header, dict | None),
            "max_retries is a number": not isinstance(max_retries, int),
            "reuse_answers is true or false": not isinstance(reuse_answers, bool),
        }
        refuse("ce-api", [problem for problem, found in checks.items() if found])
        self._key = os.environ.get(key_variable, "").strip()
        if not self._key:
            raise InputError(f"{model} needs its API key in the environment variable {key_variable}")
        if not (self._key.isprintable() and self._key.isascii()):  # The HTTP client would quote it in its error.
            raise InputError(f"{key_variable} holds more than one line, or a character that no key has")
        client = make_client(base_url, self._key, timeout, header, verify_certificate and (ca_cert_path or True))
        self.name, self.stated_limit = str(model), max_gen_toks
        self._address = [str(client.base_url), client.default_query]
        self._asker = Asker(client, self.name)
        self._concurrent, self._tries, self._seed = num_concurrent, max_retries, seed
        self._think_end_token, self._reuses = think_end_token, reuse_answers
        self.highest_limit = 0
        self._answered_by: set[str] = set()
        self._left_out: set[str] = set()

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> Chat:
        return Chat(json.dumps(chat_history, ensure_ascii=False))

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> NoReturn:
        raise InputError(
            f"{requests[0].task_name} needs log-probabilities, which a chat API does not give. "
            "Use a task that asks for text, such as conceptenrich_gen or vua_verb_gen"
        )

    loglikelihood_rolling = loglikelihood

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Reply]:
        settings = [normalize_gen_kwargs(request.args[1], self.stated_limit or 256) for request in requests]
        questions = [
            self._question(request.args[0], dict(own)) for request, own in zip(requests, settings, strict=True)
        ]
        questions = _with_seeds_of_their_own(questions, current_evaluation().seed)
        names = [(self._name(question), question.limits[-1]) for question in questions]
        with closing(SavedAnswers()) as saved:
            answers = self._answers(dict(zip(names, questions, strict=True)), saved, disable_tqdm)
        for answer in answers.values():
            self._answered_by.add(answer.model)
            self.highest_limit = max(self.highest_limit, answer.limit)
            self._left_out.update(answer.left_out)
        return [self._reply(answers[name], own["until"]) for name, own in zip(names, settings, strict=True)]

    def get_model_info(self) -> dict[str, Any]:
        """A provider may put another model behind a name."""
        return {"answered_by": sorted(self._answered_by - {""}), "parameters_left_out": sorted(self._left_out)}

    def _question(self, prompt: str, settings: dict[str, Any]) -> Question:
        messages = json.loads(prompt) if isinstance(prompt, Chat) else [{"role": "user", "content": prompt}]
        limit, may_think = settings.pop("max_gen_toks"), settings.pop(ROOM_TO_THINK, False)
        del settings["until"]
        greedy = {} if settings.pop("do_sample") else {"temperature": 0}
        return Question(messages, {"seed": self._seed, **settings, **greedy}, limit, may_think)

    def _name(self, question: Question) -> str:
        return fingerprint(self._address, self.name, question.messages, question.parameters)

    def _answers(
        self, questions: dict[tuple[str, int], Question], saved: SavedAnswers, quiet: bool
    ) -> dict[tuple[str, int], Saved]:
        answers = {name: found for name in questions if self._reuses and (found := saved.find(*name))}
        if answers:
            print(
                f"{len(answers)} of {len(questions)} answers of {self.name} were saved earlier, and are not asked for "
                "again. If the model behind that name has changed, add reuse_answers=false.",
                file=sys.stderr,
            )

        def ask(name: tuple[str, int]) -> None:
            try:
                answer = self._asker.ask(questions[name], pacer)
                saved.add(name[0], answer)
                answers[name] = answer
            except Stopped:
                return
            except BaseException:
                pacer.stop()
                raise

        left = [name for name in questions if name not in answers]
        bar = tqdm(total=len(questions), initial=len(answers), desc=f"Asking {self.name}", disable=quiet or not left)
        pacer = Pacer(
            self._concurrent, self._tries, lambda wait: bar.set_postfix_str(f"rate limit: {wait:.0f} s pause")
        )
        try:
            with bar, ThreadPoolExecutor(self._concurrent) as threads:
                try:
                    for future in as_completed([threads.submit(ask, name) for name in left]):
                        future.result()
                        bar.set_postfix_str("", refresh=False)
                        bar.update()
                        if bar.n == _ENOUGH_TO_TELL:
                            self._require_room(list(answers.values()))
                finally:
                    pacer.stop()
        except Rejection as rejection:
            cause = str(rejection).replace(self._key, "[key]")[:500]
            raise InputError(
                f"The API of {self.name} stopped the run: {cause}\n"
                f"  {len(answers)} of {len(questions)} answers are saved. The same command goes on from there."
            ) from None
        return answers

    def _require_room(self, answers: list[Saved]) -> None:
        empty = [answer for answer in answers if answer.cut and not without_thinking(answer.text).text.strip()]
        if len(empty) > 0.9 * len(answers):
            raise too_little_room(self.name, len(empty), len(answers), max(answer.limit for answer in empty))

    def _reply(self, answer: Saved, stops: list[str]) -> Reply:
        """Stop strings apply to what follows the thinking."""
        text = postprocess_generated_text(answer.text, None, self._think_end_token)
        said = without_thinking(text)
        kept = postprocess_generated_text(said.text, stops, None)
        is_stopped = len(kept) < len(said.text)
        if self._think_end_token and answer.cut and self._think_end_token not in answer.text:
            text, is_stopped = "", False
        reply = Reply(kept if is_stopped else text)
        reply.cut = answer.cut and not is_stopped
        return reply


def _with_seeds_of_their_own(questions: list[Question], run_seed: int) -> list[Question]:
    """A sample differs by lm_eval's --seed and by its repeat, so it is neither given nor saved twice."""
    repeats: Counter[str] = Counter()
    seeded = []
    for question in questions:
        if question.parameters.get("temperature") != 0:
            request = fingerprint(question.messages, question.parameters)
            seed = question.parameters["seed"] + _SEEDS_A_RUN * run_seed + repeats[request]
            repeats[request] += 1
            question = replace(question, parameters=question.parameters | {"seed": seed})
        seeded.append(question)
    return seeded
