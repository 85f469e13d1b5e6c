"""conceptenrich_define. The model writes what a word means, and a sentence encoder judges that."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks.concepts.base_task import DefinableTask
from ce_tasks.concepts.define import scoring
from ce_tasks.concepts.define.benchmark import BENCHMARK
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.generation import Generation, count_cuts
from ce_tasks.harness.model_functions import model_function
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.hashing import fingerprint
from ce_tasks.stats.intervals import ratio


class DefineTask(DefinableTask[ConceptOptions]):
    BENCHMARK = BENCHMARK
    LOWER_IS_BETTER = BENCHMARK.lower_is_better | {"hit_token_limit"}

    def load(self) -> tuple[list[Doc], str]:
        concepts = in_split(read_concepts(self.options.concepts, self.options.encoding), self.options.split)
        docs = [concept.as_doc() for concept in concepts]
        if len(scoring.list_definitions(docs)) < 2:
            raise InputError(f"{self.config.task} needs two definitions to choose between. Add a concept or an old one")
        return docs, fingerprint(docs)

    def plan_generation(self, layout: Layout, window: Window) -> Generation:
        room = scoring.count_answer_tokens(layout)
        return Generation.plan(self.config.generation_kwargs, room, self.model, layout, window, scoring.STOP)

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        super().prepare(docs, layout, window)
        model_function("embed")(["a trial"])  # An encoder that cannot be loaded stops the run before any answer.
        self._verdicts: dict[int, scoring.Verdict] = {}

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        question = scoring.question(doc, layout, self.options.defined)
        self.require_room(question, self.generation.limit, window, doc["concept"])
        yield question, dict(self.generation.settings)

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if not self._verdicts:
            self._verdicts = self._judge_all()
        verdict = self._verdicts[id(doc)]
        return scoring.observe(verdict) | {"hit_token_limit": count_cuts(results, [verdict.nearest is not None])}

    def _judge_all(self) -> dict[int, scoring.Verdict]:
        """lm-eval hands the answers over one by one, and the encoder is far faster on all at once."""
        docs = [request.doc for request in self.instances]
        answers = [self.generation.read(request.args[0], request.resps[0]).text for request in self.instances]
        definitions = scoring.list_definitions(self.docs)  # The whole split's, so that --limit makes it no easier.
        return dict(zip(map(id, docs), scoring.judge(docs, answers, definitions), strict=True))

    def statistics(self) -> Mapping[str, Statistic]:
        return {**scoring.STATISTICS, "answered": ratio, "hit_token_limit": ratio}
