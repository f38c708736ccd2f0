// Giving a grade, and taking it back. No grade may go to an item that nobody has looked at.

const offered = regression || (data.classes.length > 10 && !multilabel) ? [] : data.classes;
const keys = data.keys.slice(0, offered.length);
const typing = !offered.length || !data.classes_complete;
// Any letter may begin a class, so signs stand in for those that are shortcuts.
const typesClasses = !offered.length && !regression;
const SIGNS = { a: "*", x: "?", r: "!", z: ">", f: "<" };
const keyFor = (letter) => (typesClasses ? SIGNS[letter] : letter);
const changes = []; // for undo
let lastWords = "";

function tell(words) {
  lastWords = words;
  drawLast();
}

// A label would pass for a judgement of what the page could not show. "Cannot tell" and a retake claim nothing.
function showsNothing(item) {
  if (segmentation) return !data.layers?.[item]?.outline || !readMarks(marksText(item)).file;
  return data.pictures ? !hasPicture(item) : items.reason[item] === "unreadable";
}

const keptBlind = (item) => `Kept: ${items.id[item]}. The model's answer has shown, so this label can be changed but not taken back.`;
// Where the label has changed since the answer showed.
const blindNote = (item) => ((blindLabel(item) ?? grades.label(item)) === grades.label(item) ? "" : `; the audit keeps “${blindLabel(item)}”`);

// An undefined label clears the item. `flags`, such as `retake`, are stored with it.
function record(item, label, flags = {}) {
  const before = grades.of(item);
  entry.faulty.delete(item);
  state.unfinished = isBlind(item) ? item : undefined;
  if (blind.has(item)) justGraded.add(item);
  const isSame = ["retake", ...Object.keys(flags)].every((name) => before?.about[name] === flags[name]);
  if (before?.label === label && isSame) return;
  if (label === undefined && blindLabel(item) !== undefined) return tell(keptBlind(item));
  const change = { item, before, from: grades.stamp(item) };
  grades.set(item, label, flags);
  changes.push({ ...change, to: grades.stamp(item) });
  tell(`Last: ${items.id[item]}, ${gradeWords(grades.of(item)) || "cleared"}${lingering(item, before)}${blindNote(item)}`);
}

// A later grade overrides a downloaded one, but no later download says that it was taken back.
const lingering = (item, before) => (before?.about.saved && !grades.of(item) ? `; remove its “${gradeWords(before)}” from the earlier download too` : "");

const takes = (item, label) => item !== undefined && (label === undefined || (!isPutOff(item) && (label === CANNOT_TELL || !showsNothing(item))));

function pick(label, flags = {}, toggles = multilabel && offered.includes(label)) {
  const item = current();
  if (!takes(item, label)) return;
  entry.keep();
  const before = (grades.label(item) ?? "").split(";");
  const toggled = () => offered.filter((name) => before.includes(name) !== (name === label)).join(";");
  record(item, toggles ? toggled() || (blindLabel(item) === undefined ? undefined : "none") : label, flags);
  if (toggles || label === undefined) draw();
  else goOn();
}

const askForRetake = () => data.are_pictures && pick(CANNOT_TELL, { retake: true });

// The model's answer as a label. Undefined on a spot check and the rest of its case, and where no one label says it.
function modelsLabel(item) {
  if (item === undefined || segmentation || blind.has(item) || !showsScore(item)) return undefined;
  if (regression) return readTyped((items.outputs ?? [items]).map((output) => output.mean[item]).join(";")).label;
  const [prediction, top] = [items.prediction[item], items.top_class?.[item]];
  // Under --positive, the likeliest class may be a negative one although the answer is positive.
  if (top && data.positive_classes?.includes(top) !== (prediction === data.positive_class)) return undefined;
  const label = top || prediction || "none";
  return fits(label) ? label : undefined;
}

function accept() {
  const label = modelsLabel(current());
  if (label !== undefined) pick(label, {}, false);
}

function undo() {
  entry.keep();
  if (!changes.length) return;
  const { item, before, from, to } = changes.pop();
  const undone = grades.of(item);
  if (grades.stamp(item) !== to) {
    tell(`Not undone: ${items.id[item]} has been changed in another window since.`);
  } else if (!before && blindLabel(item) !== undefined) {
    tell(keptBlind(item));
  } else {
    grades.replace(item, before);
    const earlier = changes.findLast((change) => change.item === item);
    if (earlier && earlier.to === from) earlier.to = grades.stamp(item);
    tell(`Undone: ${items.id[item]}, ${gradeWords(grades.of(item)) || "no label"}${lingering(item, undone)}${blindNote(item)}`);
  }
  // A spot check's label is still being made, so showing the item must not fix it.
  justGraded.delete(item);
  reveal(item);
  if (!isBlind(item)) return;
  state.unfinished = item;
  justGraded.add(item);
}

function buildChoices() {
  const button = (label, key, text, className, action = () => pick(label)) => {
    const made = element("button", className, key && key !== text && element("kbd", "", key), ...breakable(text));
    return Object.assign(made, { type: "button", value: label, onclick: once(action, !(multilabel && offered.includes(label))) });
  };
  $("choices").append(...offered.map((name, n) => button(name, keys[n], name, "label")));
  if (multilabel) $("choices").append(button("none", "n", "None", "label"));
  if (typing) {
    const hint = regression ? data.classes.join(";") || "A number" : offered.length ? "Another" : "Type a class";
    // Tab from the box must reach this button, and no other label's.
    const next = Object.assign(button("", "", "Save", "quiet", () => entry.submit()), { id: "save" });
    $("choices").append(element("span", "typing", ...entry.build(hint, regression ? [] : data.classes), next));
  }
  if (!segmentation) $("choices").append(Object.assign(button("", keyFor("a"), "Accept", "quiet", accept), { id: "accept" }));
  $("choices").append(Object.assign(button(CANNOT_TELL, keyFor("x"), "Cannot tell", "quiet"), { id: "cannot-tell" }));
  if (data.are_pictures) $("choices").append(Object.assign(button("", keyFor("r"), "Retake", "quiet", askForRetake), { id: "retake" }));
  $("question").textContent = segmentation ? "This segmentation" : regression ? "True value" : multilabel ? "True labels" : "True label";
  $("clear").onclick = once(() => pick(undefined));
  $("undo").onclick = once(undo);
  const used = keys.filter(Boolean);
  const hints = used.length ? [element("kbd", "", used[0]), ...(used.length > 1 ? ["–", element("kbd", "", used.at(-1))] : []), " label"] : [];
  if (typing) hints.push(used.length ? ", " : "", element("kbd", "", "Enter"), " type one");
  $("label-keys").append(...(typesClasses ? ["type a class, then ", element("kbd", "", "Enter")] : hints));
  for (const key of document.querySelectorAll("kbd.letter")) {
    key.textContent = keyFor(key.textContent) ?? "";
    key.parentElement.hidden = !key.textContent;
  }
}

function drawChoices(item) {
  const grade = item === undefined ? undefined : grades.of(item);
  const chosen = multilabel ? (grade?.label ?? "").split(";") : [grade?.label];
  $("answer").hidden = !state.shown.length;
  for (const button of $("choices").querySelectorAll(".label")) button.setAttribute("aria-pressed", chosen.includes(button.value));
  $("cannot-tell").setAttribute("aria-pressed", grade?.label === CANNOT_TELL && !grade.about.retake);
  $("retake")?.setAttribute("aria-pressed", Boolean(grade?.about.retake));
  entry.show(item);
  const isOpen = takes(item, "");
  // A disabled control would keep the focus in some browsers, and swallow the keys.
  for (const control of $("choices").querySelectorAll("button, input")) {
    const works = control.matches("#cannot-tell, #retake") ? takes(item, CANNOT_TELL) : isOpen && (control.id !== "accept" || modelsLabel(item) !== undefined);
    if (!works) control.blur();
    control.disabled = !works;
  }
  if (!segmentation) $("accept").title = modelsLabel(item) === undefined ? "" : `Label it as the model does: ${modelsLabel(item)}`;
  $("nothing").hidden = isOpen || !takes(item, CANNOT_TELL);
  $("clear").disabled = (!grade || blindLabel(item) !== undefined) && !entry.faulty.has(item);
  $("undo").disabled = !changes.length;
  for (const id of ["clear", "undo"]) if ($(id).disabled) $(id).blur();
  drawLast();
}

function drawLast() {
  const proposal = entry.edited && entry.proposal();
  $("last").title = proposal ? `Enter picks “${proposal}”` : entry.complaint() || lastWords;
  $("last").replaceChildren(...breakable($("last").title));
  $("last").classList.toggle("fault", !proposal && entry.faulty.size > 0);
}
