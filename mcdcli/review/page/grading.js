// Giving a grade, and taking it back. No grade may go to an item that nobody has looked at.

const DOUBLE_TAP = 350; // milliseconds
const offered = regression || (data.classes.length > 10 && !multilabel) ? [] : data.classes;
const keys = data.keys.slice(0, offered.length);
const typing = !offered.length || !data.classes_complete;
const changes = []; // for undo
let lastWords = "";
let lastTap = -Infinity;

// An undefined label clears the item.
function record(item, label, retake = false) {
  const before = grades.of(item);
  entry.faulty.delete(item);
  state.unfinished = isBlind(item) ? item : undefined;
  if (before?.label === label && Boolean(before?.about.retake) === retake) return;
  changes.push({ item, before: grades.allOf(item) });
  grades.set(item, label, retake);
  lastWords = `Last: ${items.id[item]}, ${gradeWords(grades.of(item)) || "cleared"}${lingering(item, before)}`;
}

// A later grade overrides a downloaded one, but no later download says that it was taken back.
const lingering = (item, before) => (before?.about.saved && !grades.of(item) ? `; remove its “${gradeWords(before)}” from the earlier download too` : "");

function pick(label, retake = false) {
  const item = current();
  if (item === undefined || (isPutOff(item) && label !== undefined) || (lacksOutline(item) && offered.includes(label))) return;
  entry.keep();
  const toggles = multilabel && offered.includes(label);
  const before = (grades.label(item) ?? "").split(";");
  record(item, toggles ? offered.filter((name) => before.includes(name) !== (name === label)).join(";") || undefined : label, retake);
  if (toggles || label === undefined) draw();
  else goOn();
}

const askForRetake = () => data.are_pictures && pick(CANNOT_TELL, true);

function undo() {
  entry.keep();
  if (!changes.length) return;
  const { item, before } = changes.pop();
  const undone = grades.of(item);
  // A download since then may hold the label that is now taken back.
  grades.replace(item, before.map((grade) => ({ ...grade, about: { ...grade.about, saved: undefined } })));
  lastWords = `Undone: ${items.id[item]}, ${gradeWords(grades.of(item)) || "no label"}${lingering(item, undone)}`;
  reveal(item);
}

// The second click of a double click would fall on the next item, and so would Enter on a button that kept the focus.
function once(action) {
  return (event) => {
    const isTap = event.pointerType === "touch";
    const repeated = isTap ? event.timeStamp - lastTap < DOUBLE_TAP : event.detail > 1;
    if (isTap) lastTap = event.timeStamp;
    if (event.detail) event.currentTarget.blur();
    if (!repeated) action();
  };
}

function buildChoices() {
  const button = (label, key, text, className, action = () => pick(label)) => {
    const made = element("button", className, key && key !== text && element("kbd", "", key), text);
    return Object.assign(made, { type: "button", value: label, onclick: once(action) });
  };
  $("choices").append(...offered.map((name, n) => button(name, keys[n], name, "label")));
  if (multilabel) $("choices").append(button("none", "n", "None", "label"));
  if (typing) {
    const hint = regression ? data.classes.join(";") || "A number" : offered.length ? "Another" : "Type a class";
    // Tab from the box must reach this button, and no other label's.
    const next = Object.assign(button("", "", "Save", "quiet", () => entry.submit()), { id: "save" });
    $("choices").append(element("span", "typing", ...entry.build(hint, regression ? [] : data.classes), next));
  }
  $("choices").append(Object.assign(button(CANNOT_TELL, "x", "Cannot tell", "quiet"), { id: "cannot-tell" }));
  if (data.are_pictures) $("choices").append(Object.assign(button("", "r", "Retake", "quiet", askForRetake), { id: "retake" }));
  $("question").textContent = segmentation ? "This segmentation" : regression ? "True value" : multilabel ? "True labels" : "True label";
  $("clear").onclick = once(() => pick(undefined));
  $("undo").onclick = once(undo);
  const used = keys.filter(Boolean);
  const hints = used.length ? [element("kbd", "", used[0]), ...(used.length > 1 ? ["–", element("kbd", "", used.at(-1))] : []), " label"] : [];
  if (typing) hints.push(used.length ? ", " : "", element("kbd", "", "Enter"), " type one");
  $("label-keys").append(...hints);
}

function drawChoices(item) {
  const grade = item === undefined ? undefined : grades.of(item);
  const chosen = multilabel ? (grade?.label ?? "").split(";") : [grade?.label];
  $("answer").hidden = !state.shown.length;
  for (const button of $("choices").querySelectorAll(".label")) button.setAttribute("aria-pressed", chosen.includes(button.value));
  $("cannot-tell").setAttribute("aria-pressed", grade?.label === CANNOT_TELL && !grade.about.retake);
  $("retake")?.setAttribute("aria-pressed", Boolean(grade?.about.retake));
  entry.show(item);
  const closed = item === undefined || isPutOff(item);
  // A disabled control would keep the focus in some browsers, and swallow the keys.
  if ((closed || lacksOutline(item)) && $("choices").contains(document.activeElement)) document.activeElement.blur();
  for (const control of $("choices").querySelectorAll("button, input")) control.disabled = closed || (control.matches(".label") && lacksOutline(item));
  $("clear").disabled = !grade && !entry.faulty.has(item);
  $("undo").disabled = !changes.length;
  for (const id of ["clear", "undo"]) if ($(id).disabled) $(id).blur();
  $("last").textContent = $("last").title = entry.complaint() || lastWords;
  $("last").classList.toggle("fault", entry.faulty.size > 0);
}
