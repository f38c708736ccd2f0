// Which version of an item a grade was given to. The rules are those of `ResultsMatcher` in labels/matcher.py.

const CANNOT_TELL = "?";
const regression = data.task === "regression";
const multilabel = data.task === "multilabel";
const segmentation = data.task === "segmentation";

const readMarks = (text) => Object.fromEntries(text.split(" ").filter((part) => part.includes("=")).map((part) => part.split("=")));
const marksText = (item) => data.marks[item] ?? "";
const isReplaced = (item) => marksText(item).includes("replaced=");

// A file that could not be scored may still have been shown.
const gradedMarks = (item) => marksText(item) + (items.reason[item] === "unreadable" && hasPicture(item) ? " seen=1" : "");

function close(one, other, slack) {
  if (one === null || other === null) return one === other;
  return Math.abs(one - other) <= Math.max(1e-3 * Math.max(Math.abs(one), Math.abs(other)), slack);
}

const hasFigures = (grade, item) => close(grade.mean, items.mean[item], 1e-21) && close(grade.std, items.std[item], 1e-7);
const openings = new Set(data.openings);
const columnsOf = (digest) => digest?.split("-")[0];

// Whether two sets of marks are of one row. Undefined where the digests cannot say.
function isRow(was, is) {
  const isNear = Boolean(is.near) && (was.near === is.near || openings.has(was.near));
  if (!was.cells || !is.cells) return isNear || undefined;
  if (columnsOf(was.cells) !== columnsOf(is.cells)) return undefined;
  const mayBeChance = is.near && was.near && (is.common || was.common);
  return was.cells === is.cells && (isNear || !mayBeChance);
}

// Whether a label could answer this page's question. Another model may have written to the same file.
function fits(label) {
  if (label === CANNOT_TELL) return true;
  if (regression) return label.split(";").every((part) => Number.isFinite(Number(part)));
  const names = multilabel ? label.split(";").filter((name) => name !== "none") : [label];
  return !data.classes_complete || names.every((name) => data.classes.includes(name));
}

// An inferred record names neither the model nor the question.
const differs = (grade, what) => Boolean(grade.about[what] && data[what]) && grade.about[what] !== data[what];
const answers = (grade) => fits(grade.label) && !differs(grade, "question");

// For a grade with the item's id. One given for another results file counts only if that file was this one before a
// move, as those in `moved` were.
function belongs(grade, item, moved) {
  const isOwn = grade.source === data.key;
  if (!isOwn && differs(grade, "model")) return false;
  const [was, is] = [grade.marks, readMarks(marksText(item))];
  const [[place, among], [ownPlace, ownAmong]] = [was, is].map((marks) => (marks.row ?? "1/1").split("/"));
  if (among === ownAmong && place !== ownPlace) return false;
  const cells = was.kept === is.kept || columnsOf(was.kept) !== columnsOf(is.kept);
  // An unreadable file, an invalid row or a probability of 1 looks the same in any model's results, and in any day's.
  const sameRun = isOwn ? !differs(grade, "model") || answers(grade) : moved.has(grade.source) || Boolean(was.file && is.file && data.model && grade.about.model);
  const score = hasFigures(grade, item) && was.text === is.text && cells && (!is.text || sameRun);
  // A verdict is about the outline that was shown, and so does not follow the picture to another.
  if (segmentation && (!score || !fits(grade.label) || Math.abs(was.area - is.area) > 0.01 * was.area + 1)) return false;
  if (was.file && is.file) return was.file === is.file && (score || (isOwn && answers(grade)));
  const sameRow = was.file || is.file ? undefined : isRow(was, is);
  if (sameRow !== undefined) return sameRow && cells && (score || (isOwn && answers(grade)));
  // Yesterday's other patients had the same row numbers, and may have had the same figures.
  if (data.numbered && !was.file && !is.file) return false;
  return score && !was.replaced && !is.replaced;
}

// The column `version` of a download.
function versionText(mean, std, marks) {
  const figures = mean === null ? [] : [`mean=${mean}`, `std=${std}`];
  return [...figures, ...marks.split(" ").filter((part) => part.includes("="))].join(" ");
}
