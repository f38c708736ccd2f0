// How one item looks. Text from the results only ever becomes text nodes, never markup.

const regression = data.task === "regression";
const REASONS = { nonfinite: "no usable output", class: "always referred", "": "confident" };
const ADVICE = {
  unreadable: ["The model never saw this file.", "Open it yourself, or have it taken again."],
  invalid: ["The model never saw this row.", "Correct it, or judge it yourself."],
  nonfinite: ["The model gave no usable answer.", "Judge this item yourself."],
  ...data.advice,
};

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const count = (value) => value.toLocaleString("en-US");
const figure = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const scored = (item) => items.mean[item] !== null;
const reasonName = (reason) => REASONS[reason] ?? reason;
const badge = (item) => element("span", `badge ${items.reason[item] || "confident"} ${items.reason[item] in data.advice ? "checked" : ""}`, reasonName(items.reason[item]));

// Rounding must not turn a doubt into a certainty.
function percent(share) {
  return share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(share * 100)}%`;
}

function answer(item) {
  return regression ? figure(items.mean[item], 4) : items.prediction[item] || "none";
}

// The class whose probability `mean` and the passes give.
function subject(item) {
  if (items.target) return items.target[item];
  if (data.task !== "binary") return items.prediction[item];
  return data.positive_class ?? "the positive class";
}

function picture(item, className) {
  const source = data.pictures?.[item];
  if (!source?.startsWith("data:")) return null;
  const image = element("img", className + (source.startsWith("data:image/png") ? " tiny" : ""));
  image.src = source;
  image.alt = items.id[item];
  return image;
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
  const mean = items.mean[item];
  line("axis", low, high);
  for (const end of [low, high]) line("axis", end, end, 30, 70);
  if (items.passes) items.passes[item].forEach((value, n) => line("pass", value, value, [50, 30, 70][n % 3]));
  else line("band", mean - items.std[item], mean + items.std[item]);
  line("mean", mean, mean, 0, 100);
  return chart;
}

function listRow(item, label) {
  const row = items.row.slice(0, 6).map(([name, values]) => `${name} ${values[item]}`);
  const said = scored(item) ? `Model: ${answer(item)}` : "";
  const cause = data.pictures && said ? "" : items.detail[item];
  const about = element(
    "div",
    "about",
    element("div", "id", items.id[item]),
    element("div", "soft", badge(item), [said, cause].filter(Boolean).join(" · ")),
    row.length > 0 && element("div", "soft", row.join(" · ")),
  );
  const thumbnail = data.pictures && (picture(item, "thumbnail") ?? element("div", "thumbnail"));
  const shown = label === undefined ? "" : label === CANNOT_TELL ? "cannot tell" : `✓ ${label}`;
  const side = element("div", "side", scored(item) && spread(item), element("div", "pick", shown));
  return element("li", "", thumbnail, about, side);
}

function advice(item, confident) {
  if (ADVICE[items.reason[item]]) return ADVICE[items.reason[item]];
  if (confident) return ["The model is confident.", "This item is here for its result, not for doubt."];
  if (!items.total[item]) return null;
  const share = items.epistemic[item] / items.total[item];
  if (share > 0.5) {
    const meaning = "The passes disagree, so the model has seen little like this: a case worth adding to the training set.";
    return [`Mostly epistemic (${percent(share)}).`, meaning];
  }
  const meaning = "Most of the doubt is there in each single pass, which suggests a poor or borderline input.";
  return [`Mostly aleatoric (${percent(1 - share)}).`, meaning];
}

function modelSays(item) {
  const says = element("p", "says", "The model says ", element("b", "", answer(item)));
  if (regression) {
    if (items.target) says.append(` for ${items.target[item]}`);
    if (items.lower[item] !== null) says.append(`, from ${figure(items.lower[item], 4)} to ${figure(items.upper[item], 4)}`);
  } else if (items.target) {
    says.append(`; least settled is ${subject(item)}, at ${percent(items.mean[item])}`);
  } else {
    says.append(`, with a probability of ${percent(1 - items.least_confidence[item])}`);
  }
  if (items.top_class) says.append(`; likeliest class: ${items.top_class[item]}`);
  return says;
}

function spreadSection(item) {
  const what = regression ? "The value" : `The probability of ${subject(item)}`;
  const drawn = items.passes?.[item].length;
  const some = drawn < data.passes ? `${drawn} of ${count(data.passes)}` : drawn;
  const caption = drawn ? `${what} in ${some} passes, and their mean` : `${what}: mean and standard deviation`;
  const [low, high] = regression ? spreadEnds(item).map((end) => figure(end, 4)) : ["0%", "100%"];
  const ends = element("div", "ends", element("span", "", low), element("span", "", high));
  return element("div", "", element("h3", "", caption), spread(item), ends);
}

function largePicture(item) {
  const image = picture(item, "");
  const noRoom = "This page had no room for the picture. Download your labels, and run report again with --reviewed.";
  return image ? element("div", "picture", image) : element("p", "missing", data.pictures[item] ?? noRoom);
}

function facts(item, confident) {
  const cause = element("p", "soft", badge(item), items.detail[item]);
  const parts = [element("div", "", element("h2", "", items.id[item]), cause)];
  if (scored(item)) parts.push(modelSays(item), spreadSection(item));
  const words = advice(item, confident);
  if (words) parts.push(element("p", "suggestion", element("b", "", words[0]), " ", words[1]));
  const shown = [...new Set([data.measure, "std", "entropy", "mutual_information", ...data.further])]
    .filter((name) => (items[name]?.[item] ?? null) !== null)
    .map((name) => `${name} ${figure(items[name][item])}`);
  if (items.scored_at) shown.push(`scored ${items.scored_at[item]}`);
  if (shown.length) parts.push(element("p", "figures", shown.join(" · ")));
  const cells = items.row.map(([name, values]) => element("div", "", element("dt", "", name), element("dd", "", values[item] || "–")));
  if (cells.length) parts.push(element("dl", "row", ...cells));
  return [...(data.pictures ? [largePicture(item)] : []), element("div", "words", ...parts)];
}
