// How one item looks. Text from the results only ever becomes text nodes, never markup.

const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// A long id wraps between its parts, so that "right" is not read as "righ" and "t".
const breakable = (id) => id.split(/([^/\\_]*[/\\_])/).filter(Boolean).flatMap((part, n) => (n ? [element("wbr"), part] : [part]));

function badge(item) {
  const [words, style] = reasonOf(item);
  return element("span", `badge ${style}`, words);
}

const hasPicture = (item) => Boolean(data.pictures?.[item]?.startsWith("data:"));

// Beyond the budget. A label would keep its picture off the next page too.
const isPutOff = (item) => Boolean(data.pictures) && item >= data.pictures.length;

function picture(item, className) {
  if (!hasPicture(item)) return null;
  const image = element("img", className + (data.pictures[item].startsWith("data:image/png") ? " tiny" : ""));
  return Object.assign(image, { src: data.pictures[item], alt: items.id[item], draggable: false });
}

const otherCells = items.row.filter((_, n) => !data.text?.includes(n));

// What a text model read. The two texts of a pair stand under their columns' names.
function textOf(item, className) {
  if (data.text === null) return null;
  const parts = data.text.map((at) => items.row[at]).flatMap(([name, values]) => [
    data.text.length > 1 && !className && element("h3", "", name),
    Object.assign(element("div", className, values[item]), { dir: "auto" }),
  ]);
  return element("div", "", ...parts);
}

function spreadEnds(item) {
  if (!regression) return [0, 1];
  const values = [...(items.passes?.[item] ?? []), items.lower[item], items.upper[item]].filter((v) => v !== null);
  const reach = Math.max(2 * items.std[item], ...values.map((value) => Math.abs(value - items.mean[item]))) || 1;
  return [items.mean[item] - reach, items.mean[item] + reach];
}

// A dot for each pass and a line at their mean; without the passes, a band of one std to each side.
function spread(item) {
  const [low, high] = spreadEnds(item);
  const at = (value) => `${Math.min(Math.max((100 * (value - low)) / (high - low), 0), 100)}%`;
  const space = "http://www.w3.org/2000/svg";
  const chart = document.createElementNS(space, "svg");
  chart.setAttribute("class", "spread");
  chart.setAttribute("aria-hidden", "true");
  const line = (kind, from, to, top = 50, bottom = top) => {
    const made = document.createElementNS(space, "line");
    const attributes = { class: kind, x1: at(from), x2: at(to), y1: `${top}%`, y2: `${bottom}%` };
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    chart.append(made);
  };
  const mean = segmentation ? 1 - items.dice_spread[item] : items.mean[item];
  line("axis", low, high);
  for (const end of [low, high]) line("axis", end, end, 30, 70);
  if (segmentation) line("band", 0, mean);
  else if (items.passes) items.passes[item].forEach((value, n) => line("pass", value, value, [50, 30, 70][n % 3]));
  else line("band", mean - items.std[item], mean + items.std[item]);
  line("mean", mean, mean, 0, 100);
  return chart;
}

function rowContent(item) {
  const row = otherCells.slice(0, 6).map(([name, values]) => `${name} ${values[item]}`);
  const says = showsScore(item) && state.tab !== "retake" && (!segmentation || items.areas);
  const said = says ? `${segmentation ? "Found" : "Model"}: ${answer(item)}` : "";
  const cause = data.pictures && said ? "" : causeOf(item);
  const about = element(
    "div",
    "about",
    element("div", "id", ...breakable(items.id[item])),
    element("div", state.tab === "retake" ? "soft cause" : "soft", badge(item), " ", [said, cause].filter(Boolean).join(" · ")),
    textOf(item, "cells"),
    row.length > 0 && element("div", "soft cells", row.join(" · ")),
  );
  about.title = items.id[item];
  const thumbnail = data.pictures && (picture(item, "thumbnail") ?? element("div", "thumbnail"));
  const grade = grades.of(item);
  const mark = entry.faulty.has(item)
    ? element("div", "pick fault", grade ? `still ${gradeWords(grade)}` : "not saved")
    : element("div", "pick", grade && grade.label !== CANNOT_TELL && "✓ ", gradeWords(grade));
  return [thumbnail, about, element("div", "side", said && spread(item), mark)].filter(Boolean);
}

function modelSays(item) {
  if (data.meanings) return positiveOrNot(item);
  if (regression && items.outputs) return element("p", "says", "The model says");
  const says = element("p", "says", "The model says ", element("b", "", answer(item)));
  if (regression) {
    if (items.lower[item] !== null) says.append(`, ${intervalOf(items, item)}`);
  } else if (items.target) {
    says.append(`; least settled is ${subject(item)}, at ${percent(items.mean[item])}`);
  } else {
    says.append(`, with a probability of ${percent(1 - items.least_confidence[item])}`);
    if (data.task === "binary" && items.least_confidence[item] > 0.5) says.append(", which is enough at the cutoff in use");
  }
  if (items.top_class) says.append(`; likeliest class: ${items.top_class[item]}`);
  if (items.prediction_set?.[item]) says.append(`; it cannot rule out: ${items.prediction_set[item].replaceAll(";", ", ")}`);
  return says;
}

// Under --positive the answer is about a sum of classes, and the likeliest single one may lie on the other side.
function positiveOrNot(item) {
  const [prediction, top] = [items.prediction[item], items.top_class[item]];
  const atCutoff = data.cutoff !== null && data.cutoff !== 0.5 ? ` at the cutoff of ${asShare(data.cutoff, 2)}` : "";
  const bothOpen = items.prediction_set?.[item]?.includes(";") ? " It cannot rule out either answer." : "";
  return element(
    "div",
    "",
    element("p", "says", element("b", "", `${capitalised(meaning("positive"))}: ${percent(items.mean[item])}`)),
    element("p", "soft aside", `The model says ${meaning(prediction)}${atCutoff}. Likeliest single class: ${top}.${bothOpen}`),
  );
}

// Every value of a regression with several, or every label's probability, the likeliest first.
function outputsSection(item) {
  if (!items.outputs) return null;
  const outputs = regression ? items.outputs : items.outputs.toSorted((one, other) => other.mean[item] - one.mean[item]);
  const cells = (output) => (regression ? [valueOf(output, item), intervalOf(output, item)] : [percent(output.mean[item])]);
  const rows = outputs.map((output) => element("tr", "", element("th", "", ...breakable(output.name)), ...cells(output).map((cell) => element("td", "", cell))));
  return element("table", "outputs", ...rows);
}

function spreadSection(item) {
  const what = quantity(item);
  const [drawn, passes] = [items.passes?.[item].length, passCount(item)];
  const caption = drawn ? `${what} in ${count(passes)} passes${drawn < passes ? `, drawn as ${drawn} dots` : ""}.` : `${what}, and how far it varied.`;
  const [low, high] = spreadEnds(item);
  const ends = element("div", "ends", ...(regression ? [low, high].map((end) => amount(end, reachOf(items, item))) : ["0%", "100%"]).map((end) => element("span", "", end)));
  return element("div", "passes", element("h3", "", caption, " Each pass is one look by the model."), spread(item), ends, !regression && element("p", "soft aside", agreementWords(item)));
}

function figuresSection(item) {
  const shown = [...new Set([data.measure, "std", "entropy", "mutual_information", ...data.further])]
    .filter((name) => (items[name]?.[item] ?? null) !== null)
    .map((name) => `${name} ${figure(items[name][item])}`);
  const details = element("details", "figures", element("summary", "", "Technical figures"), shown.join(" · "));
  details.open = state.showsFigures;
  details.ontoggle = () => (state.showsFigures = details.open);
  return details;
}

function heading(item) {
  const scored = items.scored_at && !isReplaced(item) && new Date(items.scored_at[item]);
  const when = scored > 0 && `scored ${scored.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" })}`;
  const notes = [causeOf(item), placeInCase(), when].filter(Boolean).join(" · ");
  return [element("h2", "", items.id[item]), element("p", "soft", badge(item), " ", notes)];
}

function account(item) {
  const [headline, sentence] = explanation(item);
  const parts = [element("p", `suggestion${isReplaced(item) ? " alert" : ""}`, element("b", "", headline), " ", sentence, element("span", "rule", ruleWords(item)))];
  const sections = segmentation ? [modelFound, agreementSection] : [modelSays, outputsSection, spreadSection];
  if (showsScore(item)) parts.push(element("div", "score", ...sections.map((section) => section(item)), figuresSection(item)));
  const cells = otherCells.map(([name, values]) => element("div", "", element("dt", "", ...breakable(name)), element("dd", "", values[item] || "–")));
  if (cells.length) parts.push(element("dl", "row", ...cells));
  return parts;
}

function whyNoPicture(item) {
  return data.pictures[item] ?? "This page had no room for the picture, so it takes no label. Download your labels, and run report again with --reviewed.";
}
