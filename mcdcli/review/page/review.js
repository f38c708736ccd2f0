// The queue: filters, selection, keys. Only one page of rows is ever in the document, so size does not slow it.

const PAGE = 50;
const $ = (id) => document.getElementById(id);
const picks = new Picks(draw);
const confident = new Set(data.tabs.positives);
const multilabel = data.task === "multilabel";
const state = { tab: "referred", shown: [], at: 0 };
const current = () => state.shown[state.at];

// Classes that are digits answer to their own key, and others to their place from 0, as grades are counted.
const offered = regression || (data.classes.length > 10 && !multilabel) ? [] : data.classes;
const digitsOnly = offered.every((name) => /^\d$/.test(name));
const keys = offered.map((name, n) => (digitsOnly ? name : n < 10 ? String(n) : ""));
const typing = !offered.length || !data.classes_complete;

function filter() {
  const search = $("search").value.trim().toLowerCase();
  const [reason, prediction, status] = ["reason", "prediction", "status"].map((id) => $(id).value);
  const found = (item) =>
    items.id[item].toLowerCase().includes(search) || items.row.some(([, values]) => values[item].toLowerCase().includes(search));
  state.shown = data.tabs[state.tab].filter(
    (item) =>
      (!reason || reasonName(items.reason[item]) === reason) &&
      (!prediction || items.prediction[item] === prediction) &&
      (!status || (picks.label(item) === undefined) === (status === "open")) &&
      (!search || found(item)),
  );
  // Work resumes at the first item with no label.
  select(state.shown.findIndex((item) => picks.label(item) === undefined));
}

function fillSelect(select, values) {
  const distinct = [...new Set(values)].filter(Boolean).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  select.replaceChildren(select.options[0], ...distinct.map((value) => new Option(value, value)));
  select.value = "";
  select.hidden = distinct.length < 2;
}

function openTab(tab) {
  state.tab = tab;
  for (const button of $("tabs").children) button.setAttribute("aria-selected", button.dataset.tab === tab);
  fillSelect($("reason"), data.tabs[tab].map((item) => reasonName(items.reason[item])));
  fillSelect($("prediction"), regression ? [] : data.tabs[tab].map((item) => items.prediction[item]));
  filter();
}

function select(at) {
  state.at = Math.max(0, Math.min(at, state.shown.length - 1));
  draw();
  const row = $("list").querySelector('[aria-current="true"]');
  if (!row) return;
  // Only the list scrolls: on a narrow screen the item itself must stay in view.
  const [inner, outer] = [row, $("list")].map((each) => each.getBoundingClientRect());
  $("list").scrollTop += Math.min(inner.top - outer.top, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

function draw() {
  const first = state.at - (state.at % PAGE);
  const rows = state.shown.slice(first, first + PAGE).map((item, n) => {
    const row = listRow(item, picks.label(item));
    row.setAttribute("aria-current", first + n === state.at);
    row.onclick = () => select(first + n);
    return row;
  });
  $("list").replaceChildren(...rows);
  $("empty").hidden = rows.length > 0;
  $("empty").textContent = data.tabs[state.tab].length ? "No item matches these filters." : "Nothing to review here.";
  const order = state.tab === "referred" ? `most uncertain first, by ${data.measure}` : "surest first";
  $("range").textContent = rows.length ? `${count(first + 1)}–${count(first + rows.length)} of ${count(state.shown.length)}, ${order}` : "";
  $("previous").disabled = first === 0;
  $("next").disabled = first + PAGE >= state.shown.length;
  const labelled = picks.labelled().length;
  $("progress").replaceChildren(count(labelled), " ", element("small", "", `of ${count(items.id.length)}`));
  $("download").disabled = !labelled;
  $("unsaved").hidden = picks.stored;
  drawItem(current());
}

function drawItem(item) {
  $("answer").hidden = item === undefined;
  $("facts").replaceChildren(...(item === undefined ? [] : facts(item, confident.has(item))));
  const enlarged = item !== undefined && !$("zoom").hidden && picture(item, "");
  $("zoom").replaceChildren(enlarged || "");
  $("zoom").hidden = !enlarged;
  if (item === undefined) return;
  const label = picks.label(item);
  const chosen = multilabel ? (label ?? "").split(";") : [label];
  for (const button of $("choices").querySelectorAll("button")) button.setAttribute("aria-pressed", chosen.includes(button.value));
  if (!typing) return;
  $("typed").value = label === undefined || label === CANNOT_TELL || offered.includes(label) ? "" : label;
  $("typed").setCustomValidity("");
}

function pick(label) {
  const item = current();
  if (item === undefined) return;
  if (multilabel && offered.includes(label)) {
    const before = (picks.label(item) ?? "").split(";");
    picks.set(item, offered.filter((name) => before.includes(name) !== (name === label)).join(";") || undefined);
    return draw();
  }
  picks.set(item, label);
  select(state.at + (label === undefined ? 0 : 1));
}

function pickTyped() {
  const text = $("typed").value.trim();
  if (!text) return;
  const values = text.split(";").map((part) => (part.trim() ? Number(part) : NaN));
  const outputs = Math.max(data.classes.length, 1);
  const named = data.classes.find((name) => name === text) ?? data.classes.find((name) => name.toLowerCase() === text.toLowerCase());
  let fault = "";
  if (regression && (values.length !== outputs || !values.every(Number.isFinite))) {
    fault = outputs > 1 ? `Type ${outputs} numbers with ; between them.` : "Type a number, with a decimal point.";
  } else if (!regression && data.classes_complete && named === undefined) {
    fault = "Choose one of the model's classes.";
  }
  $("typed").setCustomValidity(fault);
  if (!$("typed").reportValidity()) return;
  if (offered.length) $("typed").blur();
  pick(regression ? values.join(";") : (named ?? text));
}

function buildChoices() {
  const button = (label, key, text, className) => {
    const made = element("button", className, key && key !== text && element("kbd", "", key), text);
    Object.assign(made, { type: "button", value: label, onclick: () => pick(label) });
    return made;
  };
  $("choices").append(...offered.map((name, n) => button(name, keys[n], name)));
  if (multilabel) $("choices").append(button("none", "n", "None"));
  if (typing) {
    const input = element("input");
    const hint = regression ? data.classes.join(";") || "A number" : offered.length ? "Another" : "Type a class";
    Object.assign(input, { id: "typed", placeholder: hint, autocomplete: "off", ariaLabel: "True label" });
    input.oninput = () => input.setCustomValidity("");
    const known = element("datalist", "", ...(regression || offered.length ? [] : data.classes.map((name) => new Option(name))));
    known.id = "known";
    input.setAttribute("list", known.id);
    $("choices").append(input, known);
  }
  $("choices").append(button(CANNOT_TELL, "x", "Cannot tell", "quiet"));
  $("question").textContent = regression ? "True value" : multilabel ? "True labels" : "True label";
  const used = keys.filter(Boolean);
  const hints = used.length ? [element("kbd", "", used[0]), "–", element("kbd", "", used.at(-1)), " label"] : [];
  if (typing) hints.push(used.length ? ", " : "", element("kbd", "", "Enter"), " type one");
  $("label-keys").append(...hints);
}

function zoom(open) {
  $("zoom").hidden = !open;
  drawItem(current());
}

const ACTIONS = {
  ArrowDown: () => select(state.at + 1),
  ArrowUp: () => select(state.at - 1),
  j: () => select(state.at + 1),
  k: () => select(state.at - 1),
  PageDown: () => select(state.at + PAGE),
  PageUp: () => select(state.at - PAGE),
  Home: () => select(0),
  End: () => select(Infinity),
  x: () => pick(CANNOT_TELL),
  u: () => pick(undefined),
  z: () => zoom($("zoom").hidden),
  Escape: () => zoom(false),
  "/": () => $("search").focus(),
  ...(multilabel && { n: () => pick("none") }),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input")) {
    if (key === "Enter" && target.id === "typed") pickTyped();
    else if (key === "Enter" || key === "Escape") target.blur();
    return;
  }
  if (target.matches("select") || (key === "Enter" && target.matches("button"))) return;
  if (regression && /^[-\d.]$/.test(key) && current() !== undefined) return $("typed").select(), $("typed").focus();
  const labels = keys.includes(key) || ["x", "n"].includes(key);
  // A key that is held down would label items that nobody looked at.
  if (labels && event.repeat) return;
  if (keys.includes(key)) pick(offered[keys.indexOf(key)]);
  else if (key === "Enter" && typing) $("typed").focus();
  else if (Object.hasOwn(ACTIONS, key)) ACTIONS[key]();
  else return;
  event.preventDefault();
});

buildChoices();
for (const button of $("tabs").children) button.onclick = () => openTab(button.dataset.tab);
for (const id of ["reason", "prediction", "status"]) $(id).onchange = () => ($(id).blur(), filter());
$("search").oninput = filter;
$("previous").onclick = () => select(state.at - (state.at % PAGE) - PAGE);
$("next").onclick = () => select(state.at - (state.at % PAGE) + PAGE);
$("download").onclick = () => download(`${data.name}-labels.csv`, picks.csv());
$("facts").onclick = (event) => event.target.closest(".picture") && zoom(true);
$("zoom").onclick = () => zoom(false);
addEventListener("beforeunload", (event) => picks.stored || !picks.known.size || event.preventDefault());
openTab(data.tabs.referred.length || !data.tabs.positives.length ? "referred" : "positives");
