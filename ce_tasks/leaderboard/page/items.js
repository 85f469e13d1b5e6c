// The item browser. A column's items are unpacked when it is first shown.

const PAGE = 40;
const unpacked = new Map();
let browser = null;

async function unpack(index) {
  const bytes = Uint8Array.from(atob($(`packed-${index}`).textContent), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// An item is as harness/benchmark.py's Item has it, less the fields that have their default.
const isYesOrNo = (item) => "truth" in item;
const line = (item) => [item.before ?? "", el("mark", {}, item.marked), item.after ?? "", " ", el("small", {}, item.note ?? "")];

function searchedText(item) {
  const text = `${item.before ?? ""}${item.marked}${item.after ?? ""}`;
  const labels = item.golds?.[0].map(([label]) => label) ?? [];
  return (isYesOrNo(item) ? text : [text, item.details, item.note, ...labels].join(" ")).toLowerCase();
}

// A node is [label, role, parent]. Its part is what the metrics match: the root's label, or a triple.
const parts = (nodes) => nodes.map(([label, role, parent]) => JSON.stringify([nodes[parent]?.[0], role, label]));

function drawTree(nodes, other, sign, word) {
  const left = parts(other);
  const lists = [el("ul")];
  parts(nodes).forEach((part, at) => {
    const [label, role, parent] = nodes[at];
    const found = left.indexOf(part);
    if (found >= 0) left.splice(found, 1);
    lists.push(el("ul"));
    lists[parent + 1].append(el("li", {},
      el("span", found < 0 ? { class: "bad", title: word } : {}, found < 0 && `${sign} `,
        parent >= 0 && el("small", {}, `${role} `), el("span", { lang: "zh-Hans" }, label)), lists[at + 1]));
  });
  return nodes.length ? lists[0] : el("p", { class: "bad" }, "No tree");
}

// Yes, No, or null for neither.
const said = (answer) => (answer === null ? null : answer > 0);

function verdict(item, answer, prefix = "") {
  if (!isYesOrNo(item)) return el("span", { class: answer[1] === 1 ? "good" : answer[1] ? null : "bad" }, prefix, points(answer[1]));
  const right = said(answer) === item.truth;
  return el("span", { class: right ? "good" : "bad" }, prefix, right ? "✓ " : "✗ ", { true: "Yes", false: "No", null: "Neither" }[said(answer)]);
}

function details(item, at, chosen) {
  const { answers, column } = browser;
  const texts = isYesOrNo(item) ? [] : chosen.map((name) => {
    const [text, , nodes, best] = answers.get(name)[at];
    return [el("h4", {}, name), item.golds && el("div", { class: "trees" },
      el("div", {}, el("small", {}, "Gold (− missed)"), drawTree(item.golds[best], nodes, "−", "missed")),
      el("div", {}, el("small", {}, "Predicted (+ extra)"), drawTree(nodes, item.golds[best], "+", "not in the gold"))),
    el("pre", { tabindex: 0 }, text)];
  });
  const scored = isYesOrNo(item) && !column.written;
  const rows = [...answers].map(([name, own]) => [
    { show: name }, { show: verdict(item, own[at]) }, ...(scored ? [{ show: (own[at] / 100).toFixed(2), by: own[at] }] : [])]);
  const header = ["Model", isYesOrNo(item) ? "Answer" : column.metrics[0], ...(scored ? ["Score above the cut"] : [])];
  return el("div", {}, el("p", {}, item.details ?? ""), texts, table("Answers", header, rows));
}

function listItems(more = false) {
  if (!browser) return;
  const { items, answers } = browser;
  const chosen = [...new Set([$("first").value, $("second").value])];
  const [first, second] = [answers.get($("first").value), answers.get($("second").value)];
  const decision = (answer) => {
    if (!Array.isArray(answer)) return said(answer);
    const [, score, nodes] = answer;
    return nodes.length ? parts(nodes).sort().join() : score;
  };
  const [wanted, disagree] = [$("search").value.trim().toLowerCase(), $("disagree").checked];
  const found = [...items.keys()].filter((at) =>
    (!wanted || searchedText(items[at]).includes(wanted)) && (!disagree || decision(first[at]) !== decision(second[at])));
  if (!more) $("items").replaceChildren();
  const start = $("items").childElementCount;
  for (const at of found.slice(start, start + PAGE)) {
    const verdicts = chosen.map((name, side) => verdict(items[at], answers.get(name)[at], `${"AB"[side]} `));
    const box = el("details", {}, el("summary", {}, el("span", { class: "verdicts" }, verdicts), line(items[at])));
    box.addEventListener("toggle", () => box.append(details(items[at], at, chosen)), { once: true });
    $("items").append(box);
  }
  if (more) $("items").children[start]?.firstChild.focus();
  $("count").textContent = `${found.length} of ${items.length} items. A row of several seeds shows its first.`;
  $("more").hidden = start + PAGE >= found.length;
}

async function browse(column, index) {
  browser = null;
  const present = $(`packed-${index}`).textContent !== "";
  $("items").replaceChildren();
  $("more").hidden = true;
  $("item-controls").hidden = !present;
  $("count").textContent = present ? "Loading…" : "This page has no items of this task.";
  if (!present) return;
  if (!unpacked.has(index)) unpacked.set(index, unpack(index));
  const { items, answers } = await unpacked.get(index);
  if ($("task").selectedIndex !== index) return;
  const names = column.rows.map((row) => row.model).filter((name) => Object.hasOwn(answers, name));
  browser = { column, items, answers: new Map(names.map((name) => [name, answers[name]])) };
  ["first", "second"].forEach((id, side) => offer($(id), names, names.includes($(id).value) ? names.indexOf($(id).value) : side));
  listItems();
}

for (const id of ["search", "first", "second", "disagree"]) $(id).oninput = () => listItems();
$("more").onclick = () => listItems(true);
