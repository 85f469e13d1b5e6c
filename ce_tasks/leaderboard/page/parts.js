// Elements and tables. All text goes in as text nodes, so nothing from a results file is ever read as markup.

const $ = (id) => document.getElementById(id);
const SVG = new Set(["svg", "line", "circle", "polyline", "rect", "text", "title"]);

function el(tag, attributes = {}, ...children) {
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

const points = (value, scale = 100) => (scale * value).toFixed(1);

function offer(select, labels, chosen = 0) {
  select.replaceChildren(...labels.map((label) => el("option", {}, label)));
  select.selectedIndex = Math.max(0, Math.min(chosen, labels.length - 1));
}

// A cell is {show, by, class, title}. A column whose cells have `by` can be sorted, and its gaps stay last.
function table(label, header, rows) {
  const lines = rows.map((cells) =>
    el("tr", {}, cells.map((cell, at) =>
      el(at ? "td" : "th", { scope: at ? null : "row", class: cell.class, title: cell.title }, cell.show))));
  const body = el("tbody", {}, lines);
  const heads = header.map((name, at) => {
    if (rows.every((cells) => cells[at].by == null)) return el("th", { scope: "col" }, name);
    const head = el("th", { scope: "col" }, el("button", {}, name));
    head.firstChild.onclick = () => {
      const now = head.getAttribute("aria-sort");
      const rising = now ? now === "descending" : at === 0 || name === "Rank";
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", rising ? "ascending" : "descending");
      const order = rows.map((cells, index) => [cells[at].by, lines[index]]).sort(([a], [b]) =>
        a == null || b == null ? (a == null) - (b == null) : (rising ? 1 : -1) * (at ? a - b : a.localeCompare(b)));
      body.append(...order.map(([, line]) => line));
    };
    return head;
  });
  return el("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    el("table", {}, el("thead", {}, el("tr", {}, heads)), body));
}
