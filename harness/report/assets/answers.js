// The answer browser. The address holds the whole view, so every view has a link and Back returns.
const PAGE = 5;
const PREFIX = "#answers?";
const MOST_ACROSS = 4;
const byId = (id) => document.getElementById(id);
const { total, scores, meanings, items } = JSON.parse(byId("data").textContent);
const answers = items.flatMap((item) => item.answers);
const form = byId("filters");
const fields = [...form.elements].filter((field) => field.name);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (value) => Number(value.toFixed(2)); // filters and cards use the same number
let typingIn = null; // the keys typed into one field make one step of history

// Strings are appended as text nodes, never as markup.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function currentView() {
  const query = location.hash.startsWith(PREFIX) ? location.hash.slice(PREFIX.length) : "";
  return Object.fromEntries(new URLSearchParams(query));
}

function addressOf(view) {
  return PREFIX + new URLSearchParams(Object.entries(view).filter(([, value]) => value));
}

// Words and "quoted phrases" must all occur. One that starts with a minus must not occur in the answer.
function searchTerms(search = "") {
  const terms = { wanted: [], excluded: [] };
  for (const [, minus, phrase, word] of search.matchAll(/(-?)(?:"([^"]+)"|([^\s"]+))/g)) {
    const pattern = (phrase ?? word).replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
    terms[minus ? "excluded" : "wanted"].push(new RegExp(pattern, "i"));
  }
  return terms;
}

function matches(item, answer, view, terms) {
  if (view.method && answer.method !== view.method) return false;
  if (scores.includes(view.score) && (view.min || view.max)) {
    const value = rounded(answer.scores[view.score] ?? NaN);
    if (!(value >= Number(view.min || -Infinity) && value <= Number(view.max || Infinity))) return false;
  }
  const texts = [item.instruction, answer.text, ...answer.remarks.map(([, text]) => text)];
  return terms.wanted.every((term) => texts.some((text) => term.test(text)))
    && !terms.excluded.some((term) => term.test(answer.text));
}

function highlighted(text, terms) {
  if (!terms.wanted.length) return [text];
  const any = new RegExp(`(${terms.wanted.map((term) => term.source).join("|")})`, "i");
  return text.split(any).map((part, place) => (place % 2 ? element("mark", "", part) : part));
}

function chip(name, value, view) {
  const shown = element("b", "", value === null ? "unscored" : String(rounded(value)));
  return Object.assign(element("li", name === view.score ? "chosen" : "", `${name} `, shown), { title: meanings[name] });
}

function card(item, answer, isHit, view, terms) {
  const status = [
    item.answers.some((other) => other.seed !== answer.seed) && `seed ${answer.seed}`,
    item.answers.some((other) => other.sample > 0) && `sample ${answer.sample}`,
    answer.cut && "cut off",
  ];
  const chips = scores.filter((name) => name in answer.scores).map((name) => chip(name, answer.scores[name], view));
  const remarks = answer.remarks.flatMap(
    ([title, text]) => [element("h5", "", title), element("p", "", ...highlighted(text, terms))],
  );
  const reasoning = element("details", "", element("summary", "", "Reasoning"), ...remarks);
  reasoning.open = Boolean(reasoning.querySelector("mark"));
  return element(
    "article", isHit ? "card match" : "card",
    element("h4", "", answer.method, element("small", "", status.filter(Boolean).join(", "))),
    element("p", "text", ...highlighted(answer.text, terms)),
    element("ul", "scores", ...chips),
    remarks.length ? reasoning : "",
  );
}

function sideBySide({ item, hits }, view, terms) {
  const narrowed = view.method || view.min || view.max || view.search;
  const ordered = [...new Set([...hits, ...item.answers])];
  const cards = element("div", "cards", ...ordered.map((a) => card(item, a, narrowed && hits.includes(a), view, terms)));
  // As few lines of cards as will do, of even length: six make two lines of three.
  cards.style.setProperty("--across", Math.ceil(ordered.length / Math.ceil(ordered.length / MOST_ACROSS)));
  const goal = item.suppress ? element("b", "goal", " (to suppress: a high score means that it is absent)") : "";
  const link = Object.assign(element("a", "", "Link"), { href: addressOf({ item: item.id }) });
  return element(
    "div", "item",
    element("p", "caption", item.concept, goal, ` · ${item.task} · ${item.model} · `, link),
    element("h3", "", ...highlighted(item.instruction, terms)),
    cards,
  );
}

function fillForm(view) {
  for (const field of fields) {
    const value = view[field.name] ?? "";
    const offered = !field.options || [...field.options].some((option) => option.value === value);
    // A name that the sample left out matches nothing. A metric such as AUROC has no score to filter by.
    if (!offered && field.name !== "score") field.add(new Option(value, value));
    field.value = offered || field.name !== "score" ? value : "";
  }
}

function show() {
  const view = currentView();
  const terms = searchTerms(view.search);
  form.elements.min.disabled = form.elements.max.disabled = !form.elements.score.value;
  const found = items
    .filter((item) => !view.item || item.id === view.item)
    .filter((item) => ["model", "task", "concept"].every((key) => !view[key] || item[key] === view[key]))
    .map((item) => ({ item, hits: item.answers.filter((answer) => matches(item, answer, view, terms)) }))
    .filter(({ hits }) => hits.length);
  const hits = found.reduce((sum, each) => sum + each.hits.length, 0);
  const pages = Math.ceil(found.length / PAGE);
  const page = Math.max(1, Math.min(parseInt(view.page, 10) || 1, pages));
  byId("matches").textContent = found.length
    ? `${count(hits, "answer")} in ${count(found.length, "comparison")}. Page ${page} of ${pages}.`
    : "No answer matches.";
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    const exists = target >= 1 && target <= pages;
    byId(id).setAttribute("aria-disabled", !exists); // a disabled button would drop the focus
    byId(id).onclick = () => exists && go({ ...view, page: target > 1 && target });
  }
  const shown = found.slice((page - 1) * PAGE, page * PAGE);
  byId("items").replaceChildren(...shown.map((each) => sideBySide(each, view, terms)));
}

function go(view, field = null) {
  const continued = field && field === typingIn;
  history[continued ? "replaceState" : "pushState"](null, "", addressOf(view));
  typingIn = field;
  show();
}

function followAddress() {
  typingIn = null;
  fillForm(currentView());
  show();
  if (!location.hash.startsWith(PREFIX)) return;
  byId("answers").scrollIntoView();
  form.focus({ preventScroll: true });
}

for (const key of ["model", "task", "concept", "method", "score"]) {
  const names = new Set(key === "score" ? scores : (key === "method" ? answers : items).map((each) => each[key]));
  for (const name of names) form.elements[key].add(new Option(name, name));
  form.elements[key].parentElement.hidden = names.size === 1 && key !== "score";
}
if (answers.length < total) {
  byId("sampled").hidden = false;
  byId("sampled").textContent = `This page shows a random sample: ${answers.length.toLocaleString("en")} of `
    + `${count(total, "answer")}. The tables use all of them, and samples.jsonl holds all of them.`;
}
form.addEventListener("input", ({ target }) => {
  go(Object.fromEntries(fields.map((field) => [field.name, field.value])), target.options ? null : target);
});
form.addEventListener("change", () => { typingIn = null; });
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => setTimeout(() => go({})));
// A link to the address that is already open raises no hashchange.
document.addEventListener("click", (event) => {
  if (event.target.closest("a")?.hash === location.hash) followAddress();
});
window.addEventListener("hashchange", followAddress);
followAddress();
