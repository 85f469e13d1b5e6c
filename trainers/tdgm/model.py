"""The trained generator: its trees, and the neighbour semantic structure (NSS) that comes with them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ce_runtime.devices import side_device
from ce_tasks.errors import InputError
from ce_tasks.files.weights import weights_hash
from ce_tasks.sememe.records import Entry, Language, Term
from ce_tasks.sememe.tree import Tree
from trainers import storing
from trainers.tdgm import training
from trainers.tdgm.datastores import Datastores, Entries
from trainers.tdgm.network import FrozenEncoder, Network
from trainers.tdgm.search import Beam, search
from trainers.tdgm.settings import Settings
from trainers.tdgm.symbols import END, START, Symbols

FORMAT = 1
FILE = "tdgm.safetensors"
RETURNED = 4
"""The terms that a datastore returns for one vector."""
_BATCH = 64
_READ_AT_ONCE = 1024
_MAX_REPEATS = 6


@dataclass(frozen=True)
class Analysis:
    tree: Tree
    beam: Beam
    neighbours: list[Term]
    """Similar pool terms, the best first. The entry's own term is never among them."""


class TDGM:
    def __init__(self, pool: Sequence[Term], language: Language, settings: Settings, symbols: Symbols) -> None:
        self.pool = pool
        self.language = language
        self.settings = settings
        self._symbols = symbols
        device = side_device()
        self._frozen = FrozenEncoder(settings.model_name_or_path, settings.trained_layers, device)
        self._network = (
            Network(self._frozen.top, self._frozen.width, symbols.allowed(), settings.dropout).to(device).eval()
        )
        self._stores: Datastores
        self._indices_by_name = defaultdict(list)
        for index, term in enumerate(pool):
            for name in term.names:
                self._indices_by_name[name].append(index)

    @classmethod
    def train(cls, pool: Sequence[Term], language: Language, settings: Settings) -> TDGM:
        if not pool:
            raise InputError("There are no pool terms to train NNP-TDGM on")
        with torch.random.fork_rng(), torch.enable_grad():
            torch.manual_seed(settings.seed)
            model = cls(pool, language, settings, Symbols.of(term.golds[0] for term in pool))
            states = model._frozen_states(pool)
            steps = [torch.tensor(model._symbols.steps(term.golds[0])) for term in pool]
            training.initialise_symbols(model._network, model._frozen, model._symbols)
            training.train(model._network, states, steps, _repeats_per_epoch(pool), settings)
        model._fill_datastores(states, steps)
        return model

    def trained_on(self, entry: Entry) -> list[int]:
        """The indices of the pool's terms that have one of the entry's names, in any language."""
        return [index for name in entry.names for index in self._indices_by_name.get(name, ())]

    @torch.no_grad()
    def analyse(self, entries: Sequence[Entry]) -> list[Analysis]:
        """Generate a tree for each entry, from its term and definition alone."""
        result: dict[int, Analysis] = {}
        with tqdm(total=len(entries), desc="Generating trees", leave=False, delay=2) as bar:
            for first in range(0, len(entries), _READ_AT_ONCE):
                states = dict(enumerate(self._frozen_states(entries[first : first + _READ_AT_ONCE]), first))
                order = sorted(states, key=lambda row: len(states[row]))
                for start in range(0, len(order), _BATCH):
                    rows = order[start : start + _BATCH]
                    analyses = self._analyse_batch([entries[row] for row in rows], [states[row] for row in rows])
                    result.update(zip(rows, analyses, strict=True))
                    bar.update(len(rows))
        return [result[index] for index in range(len(entries))]

    def _analyse_batch(self, batch: Sequence[Entry], states: Sequence[Tensor]) -> list[Analysis]:
        reading = self._network.read(states)
        start = torch.full((len(batch), 1, 1), START, device=reading.pooled.device)
        first_states, _ = self._network.advance(reading, start, start)
        texts = [entry.text(self.language) for entry in batch]
        excluded = [self.trained_on(entry) for entry in batch]
        nearby = self._stores.near(texts, reading.pooled, first_states[:, 0, 0], excluded)
        beams = search(self._network, self._symbols, reading, nearby)
        trees = [beam.best() for beam in beams]

        # The chosen trees are run again, for the decoder's states that find their neighbours.
        steps = [torch.tensor(self._symbols.steps(tree)) for tree in trees]
        padded = pad_sequence(steps, batch_first=True, padding_value=END).to(start.device)
        kinds, previous, parents, symbols = padded.unbind(-1)
        tree_states, _ = self._network.advance(reading, previous[:, None], parents[:, None])
        cosines = nearby.similarity(tree_states[:, 0], kinds)
        analyses = []
        for row, (tree, beam) in enumerate(zip(trees, beams, strict=True)):
            neighbours = self._neighbours(cosines[row, symbols[row] != END], nearby, row)
            analyses.append(Analysis(tree, beam, neighbours))
        return analyses

    def _neighbours(self, cosines: Tensor, nearby: Entries, row: int) -> list[Term]:
        """Pool terms, ranked by how many of the tree's steps retrieve them, and then by their score at the root.

        `cosines` is [step, entry], for the query `row` of `nearby`.
        """
        is_usable = (nearby.kinds[row] >= 0) & (nearby.symbols[row] != END)
        terms, term_of_entry = nearby.terms[row, is_usable].unique(return_inverse=True)
        entry_scores = cosines[:, is_usable] + nearby.closeness[row, is_usable]
        # [step, term]: the score of the term's best entry.
        term_scores = entry_scores.new_full((len(entry_scores), len(terms)), -torch.inf)
        term_scores.scatter_reduce_(1, term_of_entry.expand_as(entry_scores), entry_scores, "amax")
        retrieved = term_scores.topk(min(RETURNED, len(terms)))
        counts = retrieved.indices[retrieved.values.isfinite()].bincount(minlength=len(terms)).tolist()
        root_scores, pool_indices = term_scores[0].tolist(), terms.tolist()
        ranking = sorted(range(len(terms)), key=lambda term: (-counts[term], -root_scores[term]))
        return [self.pool[pool_indices[term]] for term in ranking]

    def _frozen_states(self, entries: Sequence[Entry]) -> list[Tensor]:
        return self._frozen.states([": ".join(entry.text(self.language)) for entry in entries])

    @torch.no_grad()
    def _fill_datastores(self, states: Sequence[Tensor], steps: Sequence[Tensor]) -> None:
        keys = torch.empty(sum(map(len, steps)), self._frozen.width, dtype=torch.float16)
        pooled = keys.new_empty(len(steps), keys.shape[1])
        rows_of_term = torch.arange(len(keys)).split(list(map(len, steps)))
        batches = training.length_sorted_batches(range(len(steps)), states, steps, _BATCH)
        for batch in tqdm(batches, desc="Filling datastores", delay=2):
            decoded, means = training.teacher_forced_states(
                self._network, [states[term] for term in batch], [steps[term] for term in batch]
            )
            keys[torch.cat([rows_of_term[term] for term in batch])] = normalize(decoded, dim=1).to(keys)
            pooled[batch] = means.to(keys)
        self._set_datastores(keys, torch.cat(list(steps)).int(), pooled)

    def _set_datastores(self, keys: Tensor, steps: Tensor, pooled: Tensor) -> None:
        self._stores = Datastores(keys, steps, pooled, [term.text(self.language) for term in self.pool])

    def save(self, path: Path) -> None:
        """One file, with the pool but without the encoder's frozen layers."""
        facts = {
            "format": FORMAT,
            "language": self.language,
            "settings": asdict(self.settings),
            "encoder": weights_hash(self.settings.model_name_or_path),
            "symbols": [self._symbols.roles, self._symbols.labels],
        }
        pool = json.dumps([term.model_dump(exclude_defaults=True) for term in self.pool]).encode()
        tensors = {f"network.{name}": value.cpu().clone() for name, value in self._network.state_dict().items()}
        tensors |= {name: getattr(self._stores, name) for name in ("keys", "steps", "pooled")}
        tensors["pool"] = torch.frombuffer(bytearray(pool), dtype=torch.uint8)
        storing.write(path, facts, tensors)

    @classmethod
    def load(cls, path: Path) -> TDGM:
        facts, tensors = storing.read(path, FORMAT)
        settings = Settings(**facts["settings"])
        if weights_hash(settings.model_name_or_path) != facts["encoder"]:
            raise InputError(f"{settings.model_name_or_path} has changed since {path} was trained on it")
        pool = [Term.model_construct(**fields) for fields in json.loads(tensors["pool"].numpy().tobytes())]
        with torch.random.fork_rng():
            model = cls(pool, facts["language"], settings, Symbols(*facts["symbols"]))
        weights = {
            name.removeprefix("network."): value for name, value in tensors.items() if name.startswith("network.")
        }
        model._network.load_state_dict(weights)
        model._set_datastores(tensors["keys"], tensors["steps"], tensors["pooled"])
        return model


def _repeats_per_epoch(pool: Sequence[Term]) -> list[int]:
    """Oversample terms with a domain where they are few, as in all of HowNet: they resemble the terms to come."""
    with_domain = [term for term in pool if term.domain]
    repeats = min(_MAX_REPEATS, len(pool) // max(1, len(with_domain)))
    return [repeats if term.domain else 1 for term in pool]
