// The tables and plots.

const board = JSON.parse($("board").textContent);
const ALPHA = 0.05;

const kept = (name) => name.toLowerCase().includes($("filter").value.trim().toLowerCase());
const rankOf = (score) => (score?.rank ? [...new Set(score.rank)].join("–") : "N/A");
const plusMinus = (margin, scale) => (margin == null ? "" : `± ${points(margin, scale)}`);
const scaleOf = (column, metric) => (column.perplexities.includes(metric) ? 1 : 100);
const signOf = (column, metric) => (column.lower_is_better.includes(metric) ? -1 : 1);
const titleOf = (column, metric) => (signOf(column, metric) < 0 ? `${metric} ↓` : metric);
const seedsOf = (row) => (row.seeds > 1 ? `${row.seeds} seeds` : "");
const joined = (...texts) => texts.filter(Boolean).join(", ");

function nameCell(name, below = "") {
  return { show: [name, board.trained.includes(name) && "\u00a0†", below && el("small", {}, below)], by: name };
}

function scoreCell(score, below = "", scale = 100) {
  if (!score) return { show: "N/A" };
  const show = [points(score.value, scale), " ", el("span", { class: "quiet" }, plusMinus(score.margin, scale)), below && el("small", {}, below)];
  return { show, by: score.value, class: score.rank?.[0] === 1 ? "best" : null };
}

function drawOverview() {
  const names = [...new Set(board.columns.flatMap((column) => column.rows.map((row) => row.model)))].filter(kept);
  const header = ["Model", ...board.columns.map((column) => [column.title, el("small", {}, column.metrics[0])])];
  $("overview").replaceChildren(table("All tasks", header, names.map((name) => [nameCell(name), ...board.columns.map((column) => {
    const row = column.rows.find((one) => one.model === name);
    const score = row?.scores[column.metrics[0]];
    return row ? scoreCell(score, joined(score?.rank && `rank ${rankOf(score)}`, seedsOf(row), row.setup)) : { show: "" };
  })])), el("p", { class: "quiet" }, "Bold: no model is shown to be better."));
}

function drawScores(column, rows, metric) {
  const scale = scaleOf(column, metric);
  const highest = scale === 100 ? 1 : Infinity;
  const ends = (score) => [Math.max(0, score.value - (score.margin ?? 0)), Math.min(highest, score.value + (score.margin ?? 0))];
  const all = rows.filter((row) => row.scores[metric]).flatMap((row) => ends(row.scores[metric]));
  // The ticks are ten points apart or, for a perplexity, the power of ten that gives at most ten of them.
  const step = scale === 100 ? 0.1 : 10 ** Math.floor(Math.log10(Math.max(1, ...all)));
  const low = Math.min(highest - step, step * Math.floor(Math.min(...all) / step));
  const high = Math.max(low + step, step * Math.ceil(Math.max(...all) / step));
  const x = (value) => `${4 + (92 * (value - low)) / (high - low)}%`;
  const ticks = Array.from({ length: Math.round((high - low) / step) + 1 }, (_, at) => low + at * step);
  const axis = el("svg", { class: "plot", role: "img", "aria-label": `${metric} with its 95% interval` },
    ticks.map((tick) => el("text", { x: x(tick), y: "80%", "text-anchor": "middle" }, Math.round(scale * tick))));
  const plot = (score) => score && el("svg", { class: "plot", "aria-hidden": true },
    ticks.map((tick) => el("line", { class: "grid", x1: x(tick), x2: x(tick), y1: "-40%", y2: "140%" })),
    el("line", { class: "estimate", x1: x(ends(score)[0]), x2: x(ends(score)[1]), y1: "50%", y2: "50%" }),
    el("circle", { class: "estimate", cx: x(score.value), cy: "50%", r: 3 }));
  const others = column.metrics.filter((name) => name !== metric);
  const showsGap = metric === column.metrics[0] && column.rows.some((row) => row.gap_closed);
  const header = ["Model", "Rank", titleOf(column, metric), axis, ...(showsGap ? ["Gap closed"] : []), ...others.map((name) => titleOf(column, name))];
  $("scores").replaceChildren(table("Scores", header, rows.map((row) => {
    const gap = showsGap ? [row.gap_closed ? scoreCell(row.gap_closed) : { show: "" }] : [];
    const score = row.scores[metric];
    return [nameCell(row.model, joined(seedsOf(row), row.setup)), { show: rankOf(score), by: score?.rank && score.rank[0] + score.rank[1] },
      scoreCell(score, "", scale), { show: plot(score) }, ...gap, ...others.map((name) => scoreCell(row.scores[name], "", scaleOf(column, name)))];
  })));
}

function drawDifferences(column, rows, metric) {
  const pairs = new Map(column.differences[metric].flatMap((pair) => [
    [JSON.stringify([pair.first, pair.second]), pair], [JSON.stringify([pair.second, pair.first]), { ...pair, value: -pair.value }]]));
  const cell = (pair) => {
    if (!pair) return { show: "" };
    const real = pair.p < ALPHA;
    const scale = scaleOf(column, metric);
    return {
      show: [`${pair.value > 0 ? "+" : ""}${points(pair.value, scale)}${real ? "*" : ""}`, el("small", {}, plusMinus(pair.margin, scale))],
      class: real ? (signOf(column, metric) * pair.value > 0 ? "good" : "bad") : null,
      title: `p = ${pair.p.toPrecision(2)} after Holm's correction`,
    };
  };
  $("differences").replaceChildren(el("h3", {}, `Paired differences in ${metric}`),
    el("p", { class: "quiet" }, pairs.size
      ? `Row less column, over the same ${column.clusters}. * p < ${ALPHA} after Holm's correction. The intervals are not corrected.`
      : "There is nothing to test: that takes two models with samples."),
    pairs.size ? table("Paired differences", ["Model", ...rows.map((_, at) => `(${at + 1})`)], rows.map((row, at) => [
      { show: `(${at + 1}) ${row.model}` }, ...rows.map((other) => cell(pairs.get(JSON.stringify([row.model, other.model]))))])) : "");
}

function drawRoc(column, rows) {
  const curves = rows.filter((row) => row.roc);
  if (!curves.length) return $("roc").replaceChildren();
  const pen = (row) => {
    const at = column.rows.indexOf(row);
    return { style: `stroke: hsl(${(215 + 137.5 * at) % 360} 70% var(--light))`, "stroke-dasharray": ["none", "6 3", "2 2"][at % 3] };
  };
  const place = ([x, y]) => `${35 + 250 * x},${260 - 250 * y}`;
  $("roc").replaceChildren(el("h3", {}, "ROC curves"),
    el("svg", { viewBox: "0 0 295 295", role: "img", "aria-label": "ROC curves" },
      el("polyline", { class: "grid", points: [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0], [1, 1]].map(place).join(" ") }),
      [0, 0.5, 1].map((tick) => [el("text", { x: 35 + 250 * tick, y: 274, "text-anchor": "middle" }, `${tick}`),
        el("text", { x: 31, y: 264 - 250 * tick, "text-anchor": "end" }, `${tick}`)]),
      el("text", { x: 160, y: 290, "text-anchor": "middle" }, "False positive rate"),
      el("text", { transform: "translate(10 135) rotate(-90)", "text-anchor": "middle" }, "True positive rate"),
      curves.map((row) => el("polyline", { points: row.roc.map(place).join(" "), ...pen(row) }, el("title", {}, row.model)))),
    el("ul", {}, curves.map((row) => el("li", {},
      el("svg", { width: 28, height: 10, "aria-hidden": true }, el("polyline", { points: "0,5 24,5", ...pen(row) })), row.model))));
}

function drawGroups(column, rows, metric) {
  const groups = Object.keys(column.rows[0].groups);
  $("groups").replaceChildren(...(groups.length ? [
    el("h3", {}, `${metric} by ${column.groups_title}`),
    table("Breakdown", ["Model", ...groups], rows.map((row) => [nameCell(row.model), ...groups.map((name) => scoreCell(row.groups[name][metric]))])),
  ] : []));
}

function drawTask() {
  const column = board.columns[$("task").selectedIndex];
  const metric = $("metric").value;
  const value = (row) => (row.scores[metric] ? signOf(column, metric) * row.scores[metric].value : -Number.MAX_VALUE);
  const rows = column.rows.filter((row) => kept(row.model)).sort((a, b) => value(b) - value(a));
  $("setting").textContent = Object.entries(column.setting).map((pair) => pair.join(" ")).join(", ");
  for (const draw of [drawScores, drawDifferences, drawRoc, drawGroups]) draw(column, rows, metric);
}

function chooseTask() {
  const column = board.columns[$("task").selectedIndex];
  offer($("metric"), column.metrics, column.metrics.indexOf($("metric").value));
  drawTask();
  browse(column, $("task").selectedIndex);
}

$("remarks").append(...board.remarks.map((text) => el("li", { class: board.notes.includes(text) ? "note" : null }, text)));
for (const { title, caption, header, rows } of board.papers) {
  $("papers").append(el("h3", {}, title), el("p", { class: "quiet" }, caption),
    table(title, header, rows.map((cells) => cells.map((show) => ({ show })))));
}
offer($("task"), board.columns.map((column) => column.title));
$("task").onchange = chooseTask;
$("metric").onchange = drawTask;
$("filter").oninput = () => {
  drawOverview();
  drawTask();
};
drawOverview();
chooseTask();
