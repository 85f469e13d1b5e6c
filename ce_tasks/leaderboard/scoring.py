"""Gives a column its scores, intervals, paired differences and ranks."""

from collections.abc import Sequence

from ce_tasks.leaderboard.gap import score_gaps
from ce_tasks.leaderboard.grouping import LoadedRun, RunsByRow
from ce_tasks.leaderboard.items import Items
from ce_tasks.leaderboard.records import Column, Difference, Row, Score
from ce_tasks.leaderboard.runs import Run
from ce_tasks.stats.comparison import Interval, compare_all_pairs, mean_interval, rank_ranges
from ce_tasks.stats.intervals import Estimate


def score_column(
    first: Run, setting: dict[str, str], runs_by_row: RunsByRow, items: Items | None, shows_text: bool, notes: list[str]
) -> Column:
    """`first` stands for all of the column's runs in what they share."""
    benchmark, metrics = first.benchmark, list(first.metrics)
    clusters = benchmark.effective_clusters(setting["split"], first.documents, first.limited)
    groups = benchmark.groups(items.docs) if items else {}
    if not shows_text:  # The names of a user's domains are that file's text too.
        groups = {name: count for name, count in groups.items() if name in benchmark.public_groups}

    rows = []
    for name, seeds in runs_by_row.items():
        row = Row(name, len(seeds), _describe_setup(seeds), _share_answered(seeds))
        row.groups = {group: _score_group(seeds, metrics, group, count) for group, count in groups.items()}
        rows.append(row)

    differences = {}
    for metric in metrics:
        estimates = _list_estimates(runs_by_row, metric)
        pairs = compare_all_pairs(estimates)
        differences[metric] = [Difference(*names, gap.value, gap.margin, gap.p) for names, gap in pairs.items()]
        ranks = rank_ranges(pairs, metric in benchmark.lower_is_better)
        for row in rows:
            interval = mean_interval(estimates[row.model], clusters)
            row.scores[metric] = _make_score(interval, ranks.get(row.model), metric not in benchmark.perplexities)

    models = {name: seeds[0].run.model for name, seeds in runs_by_row.items()}
    gaps = score_gaps(first.task, models, _list_estimates(runs_by_row, metrics[0]), notes)
    for row in rows:
        row.gap_closed = gaps.get(row.model)

    if items and benchmark.yes_or_no:
        _add_roc_curves(rows, runs_by_row, items)
    return Column(
        task=first.task,
        title=first.task,
        setting=setting,
        family=benchmark.name,
        written=first.written,
        clusters=benchmark.clusters,
        groups_title=benchmark.groups_title,
        metrics=metrics,
        rows=_sort_best_first(rows, metrics[0]),
        differences=differences,
        lower_is_better=sorted(benchmark.lower_is_better),
        perplexities=sorted(benchmark.perplexities),
    )


def _list_estimates(runs_by_row: RunsByRow, metric: str) -> dict[str, list[Estimate]]:
    return {name: [_get_estimate(seed, metric) for seed in seeds] for name, seeds in runs_by_row.items()}


def _get_estimate(seed: LoadedRun, metric: str) -> Estimate:
    """From the samples if there are any, since only they give the replicates that a paired test needs."""
    estimates = seed.samples.estimates if seed.samples else seed.run.scores
    return estimates.get(metric, Estimate())


def _score_group(
    seeds: Sequence[LoadedRun], metrics: Sequence[str], group: str, clusters: float
) -> dict[str, Score | None]:
    scores = {}
    for metric in metrics:
        estimates = [seed.run.scores.get(f"{metric}_{group}", Estimate()) for seed in seeds]
        scores[metric] = _make_score(mean_interval(estimates, clusters))
    return scores


def _make_score(interval: Interval | None, rank: list[int] | None = None, is_share: bool = True) -> Score | None:
    if interval is None:
        return None
    if not interval.margin:  # A margin of 0 comes from clusters that all agree, which does not show certainty.
        return Score(interval.value, None, rank)
    if not is_share:
        return Score(interval.value, interval.margin, rank)
    # A few unequal clusters can give an interval that reaches past both 0 and 1.
    widest = max(interval.value, 1 - interval.value)
    return Score(interval.value, min(interval.margin, widest), rank)


def _add_roc_curves(rows: Sequence[Row], runs_by_row: RunsByRow, items: Items) -> None:
    """A row's curve is that of its first seed."""
    for row in rows:
        samples = runs_by_row[row.model][0].samples
        if samples and row.scores.get("auc"):
            row.roc = items.roc(samples.answers)


def _sort_best_first(rows: Sequence[Row], metric: str) -> list[Row]:
    """Ties go by name, and rows without a score come last."""

    def value(row: Row) -> float:
        score = row.scores[metric]
        return score.value if score else -1

    return sorted(rows, key=lambda row: (-value(row), row.model))


def _describe_setup(seeds: Sequence[LoadedRun]) -> str:
    run = seeds[0].run
    parts = []
    if run.model.defined:
        parts.append("definition in the prompt")
    if run.model.chat:
        parts.append("chat template")
    if run.model.precision:
        parts.append(run.model.precision)
    for metric, template in run.benchmark.setup_notes.items():
        if value := _average_reported(seeds, metric):
            parts.append(template.format(value))
    answered = _share_answered(seeds)
    if answered is not None and answered < 1:
        parts.append(f"{100 * (1 - answered):.3g}% unanswered")
    if cut_short := _average_reported(seeds, "hit_token_limit"):
        parts.append(f"{100 * cut_short:.3g}% at the token limit")
    return ", ".join(parts)


def _share_answered(seeds: Sequence[LoadedRun]) -> float | None:
    if shares := [seed.samples.answered for seed in seeds if seed.samples]:
        return sum(shares) / len(shares)
    return _average_reported(seeds, seeds[0].run.benchmark.answered_metric)


def _average_reported(seeds: Sequence[LoadedRun], metric: str) -> float | None:
    """The mean of a metric over the results files that have it."""
    estimates = (seed.run.scores.get(metric, Estimate()) for seed in seeds)
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    return sum(values) / len(values) if values else None
