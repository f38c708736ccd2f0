// A segmentation: its outline and heat map over the picture, their switches, and what the page says of it.

const SWITCHES = { outline: "o", heat: "h" };

function layersOf(item) {
  const layers = data.layers?.[item];
  if (!layers?.outline) return [];
  return ["heat", "outline"].map((name) => Object.assign(element("img", `whole layer ${name}`), { src: layers[name], alt: "", draggable: false }));
}

const layerFault = (item) => (data.layers?.[item]?.fault ? `No outline: ${data.layers[item].fault}` : "");

function flip(name) {
  const isOff = document.body.classList.toggle(`no-${name}`);
  $(`${name}-switch`).setAttribute("aria-checked", !isOff);
}

// The outline is what a spot check asks about. The heat map would tell how sure the model was.
function drawLayers(item) {
  // Each item begins with its outline in sight, since a verdict is about that.
  if ($("layers").item !== item && document.body.classList.contains("no-outline")) flip("outline");
  $("layers").item = item;
  const hides = item !== undefined && isBlind(item);
  document.body.classList.toggle("blind", hides);
  $("heat-switch").disabled = hides;
  const found = item === undefined || !items.areas ? data.legend.classes : data.legend.classes.filter((_, n) => foundAreas(items.areas[item])[n] > 0);
  $("class-colours").replaceChildren(...found.map(([name, colour]) => element("span", "", swatch(colour), name)), element("span", "", data.layers[item]?.cut));
}

// Leaves out the background, where there is one.
function foundAreas(areas) {
  return areas.slice(-data.legend.classes.length);
}

function swatch(colour) {
  const made = element("i", "swatch");
  made.style.borderColor = colour;
  return made;
}

function modelFound(item) {
  if (!items.areas) return null;
  const [areas, stds] = [items.areas[item], items.area_stds[item]].map(foundAreas);
  const lines = data.legend.classes.flatMap(([name], n) => {
    if (areas[n]) return [element("p", "says", "The model found ", element("b", "", name), `: ${counted(areas[n], "pixel")}, give or take ${count(stds[n])}`)];
    return stds[n] ? [element("p", "soft", `Only some passes found ${name}.`)] : [];
  });
  return element("div", "", !areas.some(Boolean) && element("p", "says", "The model found ", element("b", "", "nothing")), ...lines);
}

function agreementSection(item) {
  if (!items.dice_spread) return null;
  const caption = `The passes' outlines overlap this one by ${percent(1 - items.dice_spread[item])} (Dice). Each is one look by the model.`;
  const ends = element("div", "ends", element("span", "", "0%"), element("span", "", "100%"));
  return element("div", "", element("h3", "", caption), spread(item), ends);
}
