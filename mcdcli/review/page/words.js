// What the page says of an item, in a clinician's words.

const REASONS = { nonfinite: "no usable output", partial: "partly seen", class: "always referred", spot_check: "spot check" };
const ADVICE = {
  unreadable: ["The model never saw this file.", "Mend it, or have it taken again."],
  invalid: ["The model never saw this row.", "Correct it, or judge it yourself."],
  nonfinite: ["The model gave no usable answer.", "Judge this item yourself."],
  ...data.advice,
};
const UNCERTAINTY = {
  disagree: [
    "The passes disagree.",
    "The model has not learned cases like this one, so do not lean on its answer. Your label is worth adding to its training set.",
  ],
  close: ["The passes agree on a close call.", "Each time it looked, the model found this case near the line between answers."],
  risk: ["The passes agree, but a second opinion doubts them.", "The model has been wrong on cases like this one."],
  noisy: ["The passes agree, but the value is hard to predict.", "Cases like this one vary widely."],
  outline: ["The model is unsure of this outline.", "The heat map shows where its passes disagree. Look for what it left out, too."],
};
const LEANING = ["The passes agree, and lean one way.", "The model is not quite as sure as the rule asks it to be."];
const REPLACED = [
  "This file has changed since it was scored.",
  "The model may not have seen this picture, so its answer is not shown. Your label goes to the picture that you see.",
];
const NEW_GROUP = ["Calibration saw no item from this group.", "Nothing is known of how often the model is right here, so judge it yourself."];
const HIDDEN = ["A spot check.", (segmentation ? "How sure the model was is hidden until you have judged its outline" : "The model's answer is hidden until you have given yours") + (items.case ? ", for the whole case." : ".")];

const count = (value) => value.toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const figure = (value, digits = 3) => String(Number(value.toPrecision(digits)));

// Rounding must not turn a doubt into a certainty.
function percent(share) {
  return share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(share * 100)}%`;
}

const showsScore = (item) => items.mean[item] !== null && !isBlind(item) && !isReplaced(item);

const uncertaintyOf = (item) => UNCERTAINTY[data.uncertainty_kinds[items.uncertainty_kind[item]]];
// A rule may let doubt through, and a low cutoff calls an item positive at a low probability.
const isConfident = (item) => !uncertaintyOf(item) && (segmentation || !(items.least_confidence?.[item] >= data.close));

// Why the item is here: its words, and its style.
function reasonOf(item) {
  const reason = items.reason[item];
  if (isReplaced(item)) return ["file changed", "bad"];
  if (isBlind(item)) return [REASONS.spot_check, "plain"];
  if (!reason && sure.has(item)) return isConfident(item) ? ["confident", "confident"] : ["not referred", "plain"];
  if (!reason) return ["same case", "plain"];
  const style = { uncertain: "uncertain", class: "confident", spot_check: "plain" }[reason];
  return [REASONS[reason] ?? reason, style ?? (reason in data.advice ? "checked" : "bad")];
}

function causeOf(item) {
  const own = (isBlind(item) && !showsFault(item)) || isReplaced(item) ? "" : items.detail[item];
  return grades.of(item)?.about.retake ? [own, "marked for a retake"].filter(Boolean).join("; ") : own;
}

function gradeWords(grade) {
  if (!grade) return "";
  return grade.about.retake ? "retake" : grade.label === CANNOT_TELL ? "cannot tell" : grade.label;
}

function answer(item) {
  if (segmentation) return items.areas[item].slice(1).some(Boolean) ? items.prediction[item].replaceAll(";", ", ") : "nothing";
  return regression ? figure(items.mean[item], 4) : items.prediction[item] || "none";
}

// The class whose probability `mean` and the passes give.
function subject(item) {
  if (items.target) return items.target[item];
  return data.positive_class ?? (data.task === "binary" ? "the positive class" : items.prediction[item]);
}

// A headline and a sentence.
function explanation(item) {
  const [reason, uncertainty] = [items.reason[item], uncertaintyOf(item)];
  if (isReplaced(item)) return REPLACED;
  if (isBlind(item)) return HIDDEN;
  if (reason === "range" && items.detail[item].includes(", which calibration never saw")) return NEW_GROUP;
  if (Object.hasOwn(ADVICE, reason)) return ADVICE[reason];
  if (reason === "uncertain") return uncertainty ?? LEANING;
  if (reason === "spot_check") return ["A spot check.", "It was drawn at random, and would otherwise have been let through."];
  if (sure.has(item) && isConfident(item)) return ["The model is confident.", "This item is here for its result, not for doubt."];
  if (sure.has(item)) return [uncertainty?.[0] ?? "The passes agree, well past the cutoff.", "The rule allows this much doubt, so the item is here for its result."];
  if (reason === "class") return uncertainty ?? ["This answer always goes to a person.", "The item is here for its result."];
  return ["This item was not referred.", "It is here because another one of its case was."];
}
