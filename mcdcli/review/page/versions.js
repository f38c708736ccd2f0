// Which version of an item a grade was given to. The rules are those of results/versions.py.

const CANNOT_TELL = "?";
const regression = data.task === "regression";
const multilabel = data.task === "multilabel";

const readMarks = (text) => Object.fromEntries(text.split(" ").filter((part) => part.includes("=")).map((part) => part.split("=")));
const marksText = (item) => data.marks[item] ?? "";
const isReplaced = (item) => marksText(item).includes("replaced=");

function close(one, other, slack) {
  if (one === null || other === null) return one === other;
  return Math.abs(one - other) <= Math.max(1e-3 * Math.max(Math.abs(one), Math.abs(other)), slack);
}

// Whether a label could answer this page's question. Another model may have written to the same file.
function fits(label) {
  if (label === CANNOT_TELL) return true;
  if (regression) return label.split(";").every((part) => Number.isFinite(Number(part)));
  const names = multilabel ? label.split(";").filter((name) => name !== "none") : [label];
  return !data.classes_complete || names.every((name) => data.classes.includes(name));
}

// For a grade with the item's id.
function belongs(grade, item) {
  const [was, is] = [grade.marks, readMarks(marksText(item))];
  const [[place, among], [ownPlace, ownAmong]] = [was, is].map((marks) => (marks.row ?? "1/1").split("/"));
  if (among === ownAmong && place !== ownPlace) return false;
  const figures = close(grade.mean, items.mean[item], 1e-21) && close(grade.std, items.std[item], 1e-7);
  // Pages before versions had only the results' path and the time to tell such rows apart.
  const early = grade.source === data.key && grade.marksText === (items.scored_at?.[item] ?? "");
  const cells = was.kept === is.kept || was.kept?.split("-")[0] !== is.kept?.split("-")[0];
  const score = figures && (grade.about.name === undefined && is.text ? early : was.text === is.text && cells);
  if (was.file && is.file) return was.file === is.file && (score || (grade.source === data.key && fits(grade.label)));
  return score && !was.replaced && !is.replaced;
}

// The column `version` of a download.
function versionText(mean, std, marks) {
  const figures = mean === null ? [] : [`mean=${mean}`, `std=${std}`];
  return [...figures, ...marks.split(" ").filter((part) => part.includes("="))].join(" ");
}
