// "Why this item?": the parts whose removal moves the answer most. It is hidden wherever the score is.

let showsOcclusion = true;
const occlusionOf = (item) => data.occlusion?.items[item];

// For the viewer, which zooms them with the picture.
function regionsOf(item) {
  const found = occlusionOf(item);
  if (!found?.seen) return [];
  const [width, height] = [100 * found.shape, 100];
  const shape = (tag, attributes, ...children) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  };
  const outline = ([left, top, right, bottom], kind) => shape("rect", { class: kind, x: left * width, y: top * height, width: (right - left) * width, height: (bottom - top) * height });
  const size = Math.sqrt(width * height) / 28;
  const marks = found.parts.flatMap(({ box }, n) => [
    outline(box, "shadow"),
    outline(box, "region"),
    shape("text", { x: box[0] * width + size / 5, y: box[1] * height + size, "font-size": size }, n + 1),
  ]);
  const seen = isCropped(found) ? [outline(found.seen, "shadow"), outline(found.seen, "seen")] : [];
  return [shape("svg", { class: "whole layer regions", viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ...seen, ...marks)];
}

const isCropped = (found) => String(found.seen) !== "0,0,1,1";

function partName(part, n) {
  if (part.column) return [element("b", "", ...breakable(part.column)), ` (${part.value || "empty"})`];
  if (part.word) return [element("bdi", "", `“${part.word}”`), data.text?.length > 1 && ` in ${items.row[data.text[part.text]][0]}`];
  const third = (from, to, names) => names[Math.floor((3 * (from + to)) / 2)];
  const place = [third(part.box[1], part.box[3], ["upper", "", "lower"]), third(part.box[0], part.box[2], ["left", "", "right"])];
  return [element("b", "", `Region ${n + 1}`), `, ${place.filter(Boolean).join(" ") || "centre"}`];
}

function partsTable(item, found) {
  const spell = regression ? (value, more) => amount(value, reachOf(items, item) / 10 ** more) : (value, more) => (more ? asShare(value, more) : percent(value));
  const [now, ...without] = apart(spell, found.answer, ...found.parts.map((part) => part.without));
  const rows = found.parts.map((part, n) =>
    element("tr", "", element("th", "", ...partName(part, n)), element("td", "", without[n], without[n] !== now && (part.without > found.answer ? " ↑" : " ↓"))),
  );
  const isSlight = Math.abs(found.parts[0].without - found.answer) < (regression ? items.std[item] / 10 : 0.01);
  return [isSlight && element("p", "aside", "No single part matters much here."), element("h3", "", `${quantity(item)} is ${now}. With one part removed, it is:`), element("table", "outputs", ...rows)];
}

// What the list does not show.
function limitsOf(found) {
  return [
    "This misses parts that matter only together, or that repeat each other.",
    found.seen && "A region is removed by filling it in from its surroundings, so a large, even area goes untested.",
    found.seen && isCropped(found) && "The model saw nothing outside the dashed line.",
    found.beside && "The columns beside the picture were not tried.",
    found.parts.some((part) => part.column) && `A column is removed by averaging over its values in ${count(found.others)} rows.`,
    found.columns_untried && "No column was tried, as there are too few rows to show what is usual.",
  ];
}

function occlusionContent(item) {
  const [found, { budget, wanted, items: reached }] = [occlusionOf(item), data.occlusion];
  const aside = (...sentences) => element("p", "soft aside", sentences.filter(Boolean).join(" "));
  if (!found) return [aside(`Not explained: the time allowed, ${budget} s, was enough for ${count(Object.keys(reached).length)} of ${counted(wanted, "item")}, from the top of the queue.`)];
  if (found.changed) return [aside("Not explained: what was scored is gone, or no longer gives this answer.")];
  const nothing = found.tried ? "Removing any single part leaves the answer as it is." : "No part of this item could be removed.";
  return [element("p", "aside", "What the model reacts to, not what is wrong or what causes it."), ...(found.parts.length ? partsTable(item, found) : [element("p", "aside", nothing)]), aside(...limitsOf(found))];
}

// Closing the section also takes the regions off the picture.
function drawOcclusion(item) {
  const isShown = item !== undefined && showsScore(item) && !isPutOff(item);
  document.body.classList.toggle("shows-regions", isShown && showsOcclusion);
  document.body.classList.add("explains");
  if (!isShown) return;
  const section = element("details", "occlusion", element("summary", "", "Why this item?"), ...occlusionContent(item));
  section.open = showsOcclusion;
  section.ontoggle = () => section.isConnected && document.body.classList.toggle("shows-regions", (showsOcclusion = section.open));
  $("words").querySelector(".score").after(section);
}
