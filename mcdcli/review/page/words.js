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
    (data.trained_dropout ? "The model has not learned cases like this one, so do not lean on its answer." : "Disturbing the model changes its answer, so do not lean on it.") +
      " Your label is worth adding to its training set.",
  ],
  waver: ["The passes vary in how sure they are.", "They lean one way, but some only weakly."],
  close: ["The passes agree on a close call.", "Each time it looked, the model found this case near the line between answers."],
  risk: ["The passes agree, but a second opinion doubts them.", "The model has been wrong on cases like this one."],
  noisy: ["The passes agree, but the value is hard to predict.", "Cases like this one vary widely."],
  outline: ["The model is unsure of this outline.", data.layers ? "The heat map shows where its passes disagree. Look for what it left out, too." : ""],
};
const LEANING = ["The passes agree, and lean one way.", "The model is not quite sure enough."];
const REPLACED = [
  "This file has changed since it was scored.",
  "The model may not have seen this picture, so its answer is not shown. Your label goes to the picture that you see.",
];
const NEW_GROUP = ["Calibration saw no item from this group.", "Nothing is known of how often the model is right here, so judge it yourself."];
const HIDDEN = ["A spot check.", (segmentation ? "How sure the model was is hidden until you have judged its outline" : "The model's answer is hidden until you have given yours") + (items.case ? ", for the whole case." : ".")];

const count = (value) => value.toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const figure = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const capitalised = (words) => words.replace(/^\p{Ll}(?!\p{Lu})/u, (first) => first.toUpperCase());

// A value down to the second digit of `reach`, which is how far it is uncertain. No whole digit is rounded away.
function amount(value, reach) {
  const decimals = Math.max(0, 1 - Math.floor(Math.log10(reach)));
  if (decimals > 10) return figure(value, reach ? Math.min(Math.max(decimals + Math.ceil(Math.log10(Math.abs(value))), 2), 15) : 7);
  return value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: "negative" });
}

// `output` holds a regression's columns: `items`, or one of `items.outputs`.
const reachOf = (output, item) => (output.lower[item] === null ? output.std[item] : (output.upper[item] - output.lower[item]) / 2);
const valueOf = (output, item, column = "mean") => amount(output[column][item], reachOf(output, item));
const intervalOf = (output, item) => (output.lower[item] === null ? "" : `from ${valueOf(output, item, "lower")} to ${valueOf(output, item, "upper")}`);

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
  if (!reason && item in replacements) return ["retaken", "checked"];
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
  if (segmentation) return foundAreas(items.areas[item]).some(Boolean) ? items.prediction[item].replaceAll(";", ", ") : "nothing";
  if (regression && !items.outputs) return valueOf(items, item);
  if (regression) return items.outputs.slice(0, 4).map((output, n) => (n < 3 ? `${output.name} ${valueOf(output, item)}` : "…")).join("; ");
  return predictionWords(items.prediction[item]) || "none";
}

// Under --positive, the classes behind "positive" or "negative".
const meaning = (prediction) => data.meanings?.[prediction] ?? prediction;
const predictionWords = (prediction) => (multilabel ? prediction.replaceAll(";", ", ") : meaning(prediction));

// The class whose probability `mean` and the passes give.
function subject(item) {
  if (items.target) return items.target[item];
  return meaning(data.positive_class) ?? (data.task === "binary" ? "the positive class" : items.prediction[item]);
}

const quantity = (item) => (regression ? `The value${items.target ? ` of ${subject(item)}` : ""}` : `The probability of ${subject(item)}`);

// Spells a figure and its limit with as many digits as tell them apart.
function apart(spell, ...values) {
  const spelled = [0, 1, 2, 3, 4].map((more) => values.map((value) => spell(value, more)));
  return spelled.find(([one, other]) => one !== other) ?? spelled.at(-1);
}

const asShare = (value, more) => `${Number((100 * value).toFixed(more))}%`;
const asSpread = (value, more) => (regression ? amount(value, value / 10 ** more) : counted(Number((100 * value).toFixed(more)), "point"));

function varies(value, limit) {
  const [own, allowed] = apart(asSpread, value, limit);
  return `From pass to pass ${regression ? "the value" : "the probability"} varies by about ${own}; the rule allows ${allowed}.`;
}

function giveOrTake(value, limit) {
  const [own, allowed] = apart(asSpread, Math.sqrt(value), Math.sqrt(limit));
  return `The answer is uncertain by about ${own}; the rule allows ${allowed}.`;
}

function nearCutoff(value, limit) {
  if (data.cutoff === null) return "The probability lies nearer to the cutoff than the rule allows.";
  const [low, high] = [limit, 1 - limit].map((end) => (data.cutoff * end) / (data.cutoff * end + (1 - data.cutoff) * (1 - end)));
  return `The rule refers a probability from ${asShare(low, 1)} to ${asShare(high, 1)}, around the cutoff of ${asShare(data.cutoff, 2)}.`;
}

const shares = (sentence, turned) => (...values) => sentence(...apart(asShare, ...values.map((value) => (turned ? 1 - value : value))));
// For each measure, given its value and its limit.
const OVER_LIMIT = {
  least_confidence: shares((own, asked) => `The model is ${own} sure of ${multilabel ? "one label" : "its answer"}; the rule asks for ${asked}.`, true),
  dice_spread: shares((own, asked) => `The passes' outlines overlap by ${own}; the rule asks for ${asked}.`, true),
  variation_ratio: shares((own, allowed) => `${own} of the passes give another answer; the rule allows ${allowed}.`),
  risk: shares((own, allowed) => `The second opinion puts the chance of a mistake at ${own}; the rule allows ${allowed}.`),
  borderline: nearCutoff,
  std: varies,
  epistemic: (value, limit) => varies(Math.sqrt(value), Math.sqrt(limit)),
  aleatoric: giveOrTake,
  total: giveOrTake,
  entropy: () => "The model is more torn between answers than the rule allows.",
  mutual_information: () => "The passes differ from each other more than the rule allows.",
};

// What the rule held against an uncertain item. With several outputs, a row may lack the figure.
function ruleWords(item) {
  const [measure, value] = [items.cause[item], items.cause_value[item]];
  if (items.reason[item] !== "uncertain" || !showsScore(item)) return "";
  return value > data.limits[measure] ? OVER_LIMIT[measure](value, data.limits[measure]) : "The doubt is greater than the rule allows.";
}

// 0 where the results do not list the passes.
const passCount = (item) => items.pass_count?.[item] ?? data.passes;

// How many passes gave the commonest answer.
function agreementWords(item) {
  const [dissent, passes] = [items.variation_ratio[item], passCount(item)];
  if (!dissent) return "All passes give the same answer.";
  return `${passes ? `${count(Math.round(passes * (1 - dissent)))} of ${count(passes)}` : `${capitalised(percent(1 - dissent))} of the`} passes give the same answer.`;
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
  return ["This item was not referred.", item in replacements || isAwaited(item) ? "It is here for its retake." : "It is here with the rest of its case."];
}
