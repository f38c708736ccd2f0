// Draws the page from its state, and wires its controls.

let drawing = 0;
// Another window's download changes many entries at once.
const grades = new Grades(() => (clearTimeout(drawing), (drawing = setTimeout(redraw))));
const beside = new Viewer($("picture"), () => enlarge(true));
const enlarged = new Viewer($("stage"));
const viewer = () => ($("zoom").hidden ? beside : enlarged);

// After the reviewer has done something in this window.
function draw() {
  fixBlindGrades();
  redraw();
}

function redraw() {
  const sorted = grades.sorted();
  const item = current();
  drawList();
  drawHoldings(sorted);
  drawChoices(item);
  if (data.are_pictures) $("retakes").textContent = count(retakes(sorted.here).length);
  $("facts").hidden = $("stage").hidden = item === undefined;
  $("heading").replaceChildren(...(item === undefined ? [] : heading(item)));
  $("words").replaceChildren(...(item === undefined ? [] : account(item)));
  // A grade draws the page anew, which must not scroll the text back or drop what is selected in it.
  if (data.text !== null && $("text").item !== item) {
    $("text").replaceChildren(item === undefined ? "" : textOf(item, ""));
    Object.assign($("text"), { item, scrollTop: 0 });
  }
  if (data.layers) drawLayers(item);
  if (data.occlusion) drawOcclusion(item);
  if (data.pictures) beside.show(item);
  if (data.pictures) enlarged.show($("zoom").hidden ? undefined : item);
  if (!$("zoom").hidden) drawBar(item);
  drawEnd(sorted.here);
}

function drawBar(item) {
  const grade = item === undefined ? undefined : grades.of(item);
  const place = [`${count(state.at + 1)} of ${count(state.shown.length)}`, placeInCase()].filter(Boolean).join(" · ");
  const says = item !== undefined && !segmentation && showsScore(item) && `Model: ${answer(item)}${items.top_class ? `; likeliest: ${items.top_class[item]}` : ""}`;
  $("zoom-id").textContent = item === undefined ? "" : items.id[item];
  $("zoom-place").replaceChildren(...(item === undefined ? [] : [badge(item), " ", place, says ? ` · ${says}` : ""]));
  $("zoom-grade").textContent = item === undefined ? "" : grade ? `Your label: ${gradeWords(grade)}` : "No label yet";
  $("zoom-grade").classList.toggle("given", Boolean(grade));
}

function drawEnd(graded) {
  $("end").hidden = !state.ended;
  if (!state.ended) return;
  const open = state.shown.filter((item) => !graded.has(item) && !(item in data.earlier)).length;
  $("end-words").textContent = open ? `${counted(open, "item")} of this list still ${open === 1 ? "has" : "have"} no label.` : "Every item of this list has a label.";
  $("resume").hidden = !open;
  $("resume").blur();
}

// The buttons and the end of the queue go along, so that grading is the same in both views.
function enlarge(open) {
  if (open === !$("zoom").hidden || (open && !state.shown.length)) return;
  entry.keep();
  document.activeElement.blur();
  $("zoom").hidden = !open;
  $(open ? "zoom" : "item").append($("end"), $("answer"));
  for (const part of document.querySelectorAll("body > :not(#zoom)")) part.inert = open;
  draw();
}

// Clicked controls give the focus back, so that the keys go on working and Enter does not repeat them.
function onClick(control, action) {
  control.onclick = (event) => {
    if (event.detail) control.blur();
    action(event);
  };
}

const downloading = (all) => () => taps.isSecond || (entry.keep(), download(all), draw());

buildChoices();
for (const button of $("tabs").children) onClick(button, () => openTab(button.dataset.tab));
for (const id of ["reason", "prediction", "status"]) $(id).onchange = () => ($(id).blur(), filter());
$("search").oninput = filter;
const CONTROLS = {
  previous: () => select(state.at - (state.at % PAGE) - PAGE),
  next: () => select(state.at - (state.at % PAGE) + PAGE),
  back: () => step(-1),
  forward: () => step(1),
  resume: () => select(firstOpen()),
  download: downloading(false),
  "download-end": downloading(false),
  "download-all": downloading(true),
  "zoom-in": () => enlarged.zoom(ZOOM_STEP),
  "zoom-out": () => enlarged.zoom(1 / ZOOM_STEP),
  "zoom-fit": () => enlarged.zoom(0),
  "zoom-close": () => enlarge(false),
};
for (const [id, action] of Object.entries(CONTROLS)) onClick($(id), action);
for (const name of data.layers ? Object.keys(SWITCHES) : []) onClick($(`${name}-switch`), () => flip(name));
addEventListener("beforeunload", (event) => {
  entry.keep();
  if (!grades.stored && grades.all().some((grade) => !grade.about.saved)) event.preventDefault();
});
addEventListener("pagehide", keepPlace);
// A tablet may drop a page that is out of sight, and tell it nothing more.
document.addEventListener("visibilitychange", keepPlace);
resumePlace();
// A window may have been closed on a spot check. The label of the selected one may be unfinished still.
for (const item of blind) if (isBlind(item) && grades.of(item)) justGraded.add(item);
if (justGraded.has(current()) && multilabel) state.unfinished = current();
if (justGraded.size) draw();
