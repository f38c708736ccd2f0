// Grades that the pages of earlier releases stored, as this page would have stored them. The entries stay as they are.

function upgradeEntry(grade) {
  const id = shortenedPath(grade.id);
  const item = grade.source === data.key && isUnmarked(grade) ? itemWithFigures(id, grade) : undefined;
  if (item === undefined) return { ...grade, id };
  const own = readMarks(marksText(item));
  const marks = { ...grade.marks };
  // The first release stored the row's `scored_at` in place of marks, and nothing about the item.
  const isSameRun = grade.about.name === undefined && grade.marksText === (items.scored_at?.[item] ?? "");
  if (isSameRun) Object.assign(marks, { text: own.text, kept: own.kept });
  // Neither release knew a row's digest, without which a row number tells nothing.
  if (data.numbered && ((isSameRun && grade.marksText) || isTelling(grade, item) || isOfThisTable(grade))) {
    Object.assign(marks, { cells: own.cells, near: own.near });
  }
  return { ...grade, id, marks };
}

// Releases took a label with no picture in sight. Such a one is only held, so that its item is graded again.
// The rule is that of `was_on_nothing` in grades.py.
function wasOnNothing({ label, marks, about }) {
  const isUnread = about.reason === "unreadable" && !marks.replaced && !marks.seen;
  return label !== CANNOT_TELL && (isUnread || (segmentation && !marks.file));
}

const isUnmarked = (grade) => !grade.marks.cells && !grade.marks.near;

let placesById;
function itemsCalled(id) {
  placesById ??= items.id.reduce((found, name, item) => found.set(name, [...(found.get(name) ?? []), item]), new Map());
  return placesById.get(id) ?? [];
}

const itemWithFigures = (id, grade) => itemsCalled(id).find((item) => hasFigures(grade, item));

// The rules are those of `_unproven_rows` in labels/matcher.py, with one day's grades in the place of one download.
const MANY = 5;
const areTelling = ({ mean, std }) => std > 1e-4 && Math.abs(std ** 2 - mean * (1 - mean)) > 0.01 * Math.abs(mean * (1 - mean));
const isTelling = (grade, item) => areTelling(grade) && !readMarks(marksText(item)).common;
const provenDays = new Map();

function isOfThisTable({ time }) {
  const day = time.slice(0, 10);
  if (!provenDays.has(day)) {
    const pairs = Object.keys(localStorage)
      .map((key) => parsedEntry(key, localStorage.getItem(key)))
      .filter((grade) => grade?.source === data.key && grade.time.startsWith(day) && areTelling(grade))
      .filter((grade) => isUnmarked(grade) && itemsCalled(shortenedPath(grade.id)).length)
      .map((grade) => [grade, itemWithFigures(shortenedPath(grade.id), grade)]);
    const allAgree = pairs.every(([, item]) => item !== undefined);
    provenDays.set(day, allAgree && (pairs.length >= MANY || pairs.some((pair) => isTelling(...pair))));
  }
  return provenDays.get(day);
}

// Releases kept absolute paths as ids. This is `shortened` of results/private_paths.py.
function shortenedPath(name) {
  if (!/^(file:\/*|\/|\\\\|[A-Za-z]:[\\/])[^\s/\\][^\n]*[/\\][^\n/\\]+$/.test(name)) return name;
  let sum = ~0;
  for (const byte of new TextEncoder().encode(name)) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  const parts = name.split(/[/\\]/).filter(Boolean);
  return `[${(~sum >>> 0).toString(16).padStart(8, "0")}]/${parts.slice(parts.length > 3 ? -2 : -1).join("/")}`;
}
