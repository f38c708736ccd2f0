// The list: tabs, filters and the selection. Only one page of rows is ever in the document, so size does not slow it.

const PAGE = 50;
const picks = new Set(data.picks);
const sure = new Set(data.sure);
const poor = new Set(data.tabs.retake);
const blind = new Set(data.blind);
const blindOfCase = new Map();
for (const item of blind) {
  const name = items.case?.[item];
  if (name && !(item in data.earlier)) blindOfCase.set(name, blindOfCase.get(name) ?? []).get(name).push(item);
}
// `ended`: the last item was graded, and none is selected. `unfinished`: the item whose label is still being made.
const state = { tab: "referred", shown: [], at: 0, ended: false, unfinished: undefined, showsFigures: false };
const current = () => (state.ended ? undefined : state.shown[state.at]);

// That a pick is a poor picture is told once it has a grade, even "cannot tell": it must still be taken again.
const showsFault = (item) => poor.has(item) && (!isBlind(item) || isAwaited(item) || grades.of(item) !== undefined);

function retakes(graded = grades.sorted().here) {
  return [...new Set([...data.tabs.retake.filter(showsFault), ...[...graded].filter((each) => isNewRequest(...each)).map(([item]) => item)])];
}

const tabItems = (tab) => (tab === "retake" ? retakes() : data.tabs[tab]);
const predictionShown = (item) => (isBlind(item) || isReplaced(item) ? "" : items.prediction[item]);

function filter() {
  entry.keep();
  const search = $("search").value.trim().toLowerCase();
  const [reason, prediction, status] = ["reason", "prediction", "status"].map((id) => $(id).value);
  const columns = [items.id, ...(items.case ? [items.case] : []), ...items.row.map(([, values]) => values)];
  state.shown = tabItems(state.tab).filter(
    (item) =>
      (!reason || reasonOf(item)[0] === reason) &&
      (!prediction || predictionShown(item) === prediction) &&
      (!status || lacksGrade(item) === (status === "open")) &&
      (!search || columns.some((values) => values[item].toLowerCase().includes(search))),
  );
  // Work resumes at the first item with no label.
  select(firstOpen());
}

const firstOpen = () => state.shown.findIndex(lacksGrade);

function fillSelect(select, values, spell = String) {
  const distinct = [...new Set(values)].filter(Boolean).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  select.replaceChildren(select.options[0], ...distinct.map((value) => new Option(spell(value), value)));
  select.value = "";
  select.hidden = distinct.length < 2;
}

function openTab(tab) {
  state.tab = tab;
  for (const button of $("tabs").children) button.setAttribute("aria-selected", button.dataset.tab === tab);
  const own = tabItems(tab);
  fillSelect($("reason"), own.map((item) => reasonOf(item)[0]));
  fillSelect($("prediction"), regression ? [] : own.map(predictionShown), predictionWords);
  filter();
}

function select(at, ended = false, unfinished = undefined) {
  entry.keep();
  Object.assign(state, { at: Math.max(0, Math.min(at, state.shown.length - 1)), ended, unfinished });
  draw();
  const row = $("list").querySelector('[aria-current="true"]');
  if (!row) return;
  // Only the list scrolls: on a narrow screen the item itself must stay in view.
  const [inner, outer] = [row, $("list")].map((each) => each.getBoundingClientRect());
  $("list").scrollTop += Math.min(inner.top - outer.top, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

// The end of the queue lies one step beyond its last item.
const step = (by) => (state.ended && by > 0 ? undefined : select(state.at + state.ended + by));

// Past what was graded on an earlier page, and is here only for its case.
function goOn() {
  const next = state.shown.findIndex((item, at) => at > state.at && (state.tab === "retake" || !(item in data.earlier)));
  select(next < 0 ? state.shown.length : next, next < 0);
}

// In whichever tab has it, whatever the filters were.
function reveal(item) {
  if (!state.shown.includes(item)) {
    $("search").value = $("status").value = "";
    openTab([state.tab, "referred", "positives", "retake"].find((tab) => tabItems(tab).includes(item)));
  }
  select(state.shown.indexOf(item));
}

const caseAt = (at) => items.case?.[state.shown[at]];

function placeInCase() {
  const name = caseAt(state.at);
  if (!name) return "";
  let [first, last] = [state.at, state.at];
  while (caseAt(first - 1) === name) first--;
  while (caseAt(last + 1) === name) last++;
  return first === last ? `case ${name}` : `case ${name}, ${state.at - first + 1} of ${last - first + 1}`;
}

// A row is made anew only if it has changed: a click would be lost on one that went away under the pointer.
function drawList() {
  drawRetake(current());
  const first = state.at - (state.at % PAGE);
  const page = state.shown.slice(first, first + PAGE);
  const rows = $("list").children;
  while (rows.length > page.length) rows[page.length].remove();
  page.forEach((item, n) => {
    const row = rows[n] ?? $("list").appendChild(element("li"));
    const opens = n === 0 || caseAt(first + n - 1) !== caseAt(first + n);
    const look = JSON.stringify([item, state.tab, opens, gradeWords(grades.of(item)), isBlind(item), entry.faulty.has(item), retakeStatus(item)]);
    if (row.look !== look) {
      row.look = look;
      row.className = caseAt(first + n) ? "in-case" : "";
      row.replaceChildren(opens && caseAt(first + n) ? element("div", "case", `Case ${caseAt(first + n)}`) : "", ...rowContent(item));
      if (retakeStatus(item)) row.querySelector(".about").append(element("div", "soft follow-up", retakeStatus(item)));
    }
    row.setAttribute("aria-current", !state.ended && first + n === state.at);
    row.onclick = () => select(first + n);
  });
  $("empty").hidden = page.length > 0;
  if (!page.length) $("empty").textContent = tabItems(state.tab).length ? "No item matches these filters." : "Nothing to review here.";
  const order = { referred: ", most uncertain first", positives: ", surest first", retake: "" }[state.tab];
  $("range").textContent = page.length ? `${count(first + 1)}–${count(first + page.length)} of ${count(state.shown.length)}${order}` : "";
  $("range").title = state.tab === "referred" ? `By ${data.measure}` : "";
  $("previous").disabled = first === 0;
  $("next").disabled = first + PAGE >= state.shown.length;
  $("previous").hidden = $("next").hidden = state.shown.length <= PAGE;
}
