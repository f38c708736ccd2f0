// The keyboard.

const ZOOM_STEP = 1.5;
const PAN_STEP = 120; // pixels

const MOVES = {
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  j: () => step(1),
  k: () => step(-1),
  PageDown: () => step(PAGE),
  PageUp: () => step(-PAGE),
  Home: () => select(0),
  End: () => select(Infinity),
  Escape: () => enlarge(false),
  "/": () => (enlarge(false), $("search").focus()),
  ...(data.pictures && {
    z: () => enlarge($("zoom").hidden),
    "+": () => viewer().zoom(ZOOM_STEP),
    "=": () => viewer().zoom(ZOOM_STEP),
    "-": () => viewer().zoom(1 / ZOOM_STEP),
    _: () => viewer().zoom(1 / ZOOM_STEP),
    f: () => viewer().zoom(0),
  }),
  ...(data.layers && Object.fromEntries(Object.entries(SWITCHES).map(([name, key]) => [key, () => flip(name)]))),
};
const GRADES = {
  ...Object.fromEntries(keys.flatMap((key, n) => (key ? [[key, () => pick(offered[n])]] : []))),
  x: () => pick(CANNOT_TELL),
  u: () => pick(undefined),
  r: askForRetake,
  ...(multilabel && { n: () => pick("none") }),
};
const PANS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// Returns whether the key is the box's own.
function keyInBox(event) {
  const { key } = event;
  if (key === "Enter") {
    event.preventDefault();
    if (!event.repeat) entry.submit();
  } else if (key === "Escape") {
    entry.discard();
    entry.box.blur();
    draw();
  } else if (regression) {
    // No number begins with a letter, so the other keys work until something is typed.
    return !(["ArrowUp", "ArrowDown", "PageUp", "PageDown"].includes(key) || (!entry.edited && /^[a-z/_]$/.test(key)));
  }
  return true;
}

addEventListener("keydown", (event) => {
  const { key, target, repeat } = event;
  if (event.isComposing) return;
  const writing = target.id === "search" || (target === entry.box && entry.edited);
  if ((event.ctrlKey || event.metaKey) && key === "z" && !writing) {
    event.preventDefault();
    return repeat || undo();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("select")) return;
  if (target.id === "search") return (key === "Enter" || key === "Escape") && target.blur();
  if (target === entry.box && keyInBox(event)) return;
  // A key that is held down would label items that nobody looked at.
  if (key === "Enter" && target.matches("button, summary")) return repeat && event.preventDefault();
  if (regression && /^[-\d.]$/.test(key) && current() !== undefined) return entry.box.focus();
  if (Object.hasOwn(GRADES, key)) repeat || GRADES[key]();
  else if (data.pictures && Object.hasOwn(PANS, key) && (event.shiftKey || !Object.hasOwn(MOVES, key))) viewer().pan(...PANS[key].map((way) => way * PAN_STEP));
  else if (key === "Enter" && typing) entry.box.focus();
  else if (Object.hasOwn(MOVES, key)) MOVES[key]();
  else return;
  event.preventDefault();
});
