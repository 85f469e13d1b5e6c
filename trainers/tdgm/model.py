"""The trained generator: its trees, and the neighbour semantic structure (NSS) that comes with them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from ce_runtime.encoder import default_device
from ce_tasks.errors import InputError
from ce_tasks.files.weights import weights_hash
from ce_tasks.sememe.records import Entry, Language, Term
from ce_tasks.sememe.tree import Tree
from trainers import storing
from trainers.tdgm import training
from trainers.tdgm.datastores import Datastores, Entries
from trainers.tdgm.network import Frozen, Network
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
    """Pool terms, the best first. None has the entry's term."""


class TDGM:
    def __init__(self, pool: Sequence[Term], language: Language, settings: Settings, symbols: Symbols) -> None:
        self.pool, self.language, self.settings, self._symbols = pool, language, settings, symbols
        device = default_device()
        self._frozen = Frozen(settings.model_name_or_path, settings.trained_layers, device)
        self._network = (
            Network(self._frozen.top, self._frozen.width, symbols.allowed(), settings.dropout).to(device).eval()
        )
        self._stores: Datastores
        self._named = defaultdict(list)
        for index, term in enumerate(pool):
            for name in term.names:
                self._named[name].append(index)

    @classmethod
    def train(cls, pool: Sequence[Term], language: Language, settings: Settings) -> "TDGM":
        if not pool:
            raise InputError("There are no pool terms to train NNP-TDGM on")
        with torch.random.fork_rng(), torch.enable_grad():
            torch.manual_seed(settings.seed)
            model = cls(pool, language, settings, Symbols.of(term.golds[0] for term in pool))
            states = model._states(pool)
            steps = [torch.tensor(model._symbols.steps(term.golds[0])) for term in pool]
            # Where few terms have a domain, as in the whole of HowNet, those are the ones like the terms to come.
            repeats = min(_MAX_REPEATS, len(pool) // max(1, sum(bool(term.domain) for term in pool)))
            training.name_symbols(model._network, model._frozen, model._symbols)
            training.train(model._network, states, steps, [repeats if term.domain else 1 for term in pool], settings)
        model._fill(states, steps)
        return model

    def trained_on(self, entry: Entry) -> list[int]:
        """The pool's terms that are this one, in any language."""
        return [index for name in entry.names for index in self._named.get(name, ())]

    @torch.no_grad()
    def analyse(self, entries: Sequence[Entry]) -> list[Analysis]:
        """It reads an entry's term and definition, and nothing else."""
        result: dict[int, Analysis] = {}
        with tqdm(total=len(entries), desc="Generating trees", leave=False, delay=2) as bar:
            for first in range(0, len(entries), _READ_AT_ONCE):
                states = dict(enumerate(self._states(entries[first : first + _READ_AT_ONCE]), first))
                order = sorted(states, key=lambda row: len(states[row]))
                for rows in (order[start : start + _BATCH] for start in range(0, len(order), _BATCH)):
                    found = self._analysed([entries[row] for row in rows], [states[row] for row in rows])
                    result.update(zip(rows, found, strict=True))
                    bar.update(len(rows))
        return [result[index] for index in range(len(entries))]

    def _analysed(self, batch: Sequence[Entry], states: Sequence[Tensor]) -> list[Analysis]:
        reading = self._network.read(states)
        start = torch.full((len(batch), 1, 1), START, device=reading.pooled.device)
        first = self._network.advance(reading, start, start)[0][:, 0, 0]
        texts = [entry.text(self.language) for entry in batch]
        found = self._stores.near(texts, reading.pooled, first, [self.trained_on(entry) for entry in batch])
        beams = search(self._network, self._symbols, reading, found)
        trees = [beam.best() for beam in beams]
        steps = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(self._symbols.steps(tree)) for tree in trees], batch_first=True, padding_value=END
        ).to(start.device)
        vectors = self._network.advance(reading, steps[:, None, :, 1], steps[:, None, :, 2])[0][:, 0]
        cosines = found.similarity(vectors, steps[..., 0])
        return [
            Analysis(trees[row], beams[row], self._neighbours(cosines[row, steps[row, :, 3] != END], found, row))
            for row in range(len(batch))
        ]

    def _neighbours(self, cosines: Tensor, found: Entries, row: int) -> list[Term]:
        """By how often a term comes back for the tree's vectors, and then by how near it is."""
        real = (found.kinds[row] >= 0) & (found.symbols[row] != END)
        terms, owners = found.owners[row, real].unique(return_inverse=True)
        scores = cosines[:, real] + found.closeness[row, real]
        best = scores.new_full((len(scores), len(terms)), -torch.inf).scatter_reduce(
            1, owners.expand_as(scores), scores, "amax"
        )
        values, returned = best.topk(min(RETURNED, len(terms)))
        counts = returned[values.isfinite()].bincount(minlength=len(terms)).tolist()
        ranked = sorted(zip(counts, best[0].tolist(), terms.tolist(), strict=True), key=lambda one: (-one[0], -one[1]))
        return [self.pool[index] for _, _, index in ranked]

    def _states(self, entries: Sequence[Entry]) -> list[Tensor]:
        return self._frozen.states([": ".join(entry.text(self.language)) for entry in entries])

    @torch.no_grad()
    def _fill(self, states: Sequence[Tensor], steps: Sequence[Tensor]) -> None:
        keys = torch.empty(sum(map(len, steps)), self._frozen.width, dtype=torch.float16)
        pooled = keys.new_empty(len(steps), keys.shape[1])
        places = torch.arange(len(keys)).split(list(map(len, steps)))
        for batch in tqdm(training.batches(range(len(steps)), states, steps, 64), desc="Filling datastores", delay=2):
            decoded, means = training.forced(self._network, [states[at] for at in batch], [steps[at] for at in batch])
            keys[torch.cat([places[at] for at in batch])] = normalize(decoded, dim=1).to(keys)
            pooled[batch] = means.to(keys)
        self._store(keys, torch.cat(list(steps)).int(), pooled)

    def _store(self, keys: Tensor, steps: Tensor, pooled: Tensor) -> None:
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
    def load(cls, path: Path) -> "TDGM":
        facts, tensors = storing.read(path, FORMAT)
        settings = Settings(**facts["settings"])
        if weights_hash(settings.model_name_or_path) != facts["encoder"]:
            raise InputError(f"{settings.model_name_or_path} has changed since {path} was trained on it")
        pool = [Term.model_construct(**fields) for fields in json.loads(tensors["pool"].numpy().tobytes())]
        with torch.random.fork_rng():
            model = cls(pool, facts["language"], settings, Symbols(*facts["symbols"]))
        own = {name.removeprefix("network."): value for name, value in tensors.items() if name.startswith("network.")}
        model._network.load_state_dict(own)
        model._store(tensors["keys"], tensors["steps"], tensors["pooled"])
        return model
