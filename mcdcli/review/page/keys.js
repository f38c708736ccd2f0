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
  a: accept,
  x: () => pick(CANNOT_TELL),
  u: () => pick(undefined),
  r: askForRetake,
  ...(multilabel && { n: () => pick("none") }),
};
const PANS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// The key's name in the tables above, whatever Caps Lock does. Undefined for a character that is only text.
function shortcutOf(key) {
  if (!isCharacter(key)) return ["Dead", "Process"].includes(key) ? undefined : key;
  if (regression && /[-\d.]/.test(key)) return undefined;
  if (typesClasses && (LETTER.test(key) || data.classes.some((name) => name.startsWith(key)))) return undefined;
  const name = (typesClasses && Object.keys(SIGNS).find((letter) => SIGNS[letter] === key)) || key.toLowerCase();
  return Object.hasOwn(GRADES, name) || Object.hasOwn(MOVES, name) ? name : undefined;
}

// Returns whether the key is the box's own. The others work until something is typed.
function keyInBox(event, shortcut) {
  const { key } = event;
  if (key === "Enter") {
    event.preventDefault();
    if (!event.repeat) entry.submit();
  } else if (key === "Escape") {
    entry.discard();
    entry.box.blur();
    draw();
  } else if (["ArrowUp", "ArrowDown", "PageUp", "PageDown"].includes(key)) {
    return !regression && entry.edited; // they go through the suggestions
  }
  return !isCharacter(key) || !shortcut || entry.edited || offered.length > 0;
}

addEventListener("pointerdown", endRuns);
addEventListener("keydown", (event) => {
  const { key, target, repeat } = event;
  if (event.isComposing || ["Shift", "CapsLock"].includes(key)) return;
  const writing = target.id === "search" || (target === entry.box && entry.edited);
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (isChord || writing) endRuns();
  if ((event.ctrlKey || event.metaKey) && key.toLowerCase() === "z" && !event.shiftKey && !writing) {
    event.preventDefault();
    return repeat || undo();
  }
  if (isChord || target.matches("select")) return;
  if (target.id === "search") return (key === "Enter" || key === "Escape") && target.blur();
  const shortcut = shortcutOf(key);
  word.hear(event, shortcut);
  if (offered.length && target !== entry.box && code.hear(event, shortcut)) return event.preventDefault(), code.takeBack();
  if (target === entry.box && (shortcut || !word.letters) && keyInBox(event, shortcut)) return;
  // A key that is held down would label items that nobody looked at.
  if (key === "Enter" && target.matches("button, summary")) return repeat && event.preventDefault();
  if (word.isText && key === " ") event.preventDefault(); // it would press the button that has the focus
  if (!shortcut || word.isText) return word.type(key);
  if (Object.hasOwn(GRADES, shortcut)) repeat || GRADES[shortcut]();
  else if (data.pictures && Object.hasOwn(PANS, key) && (event.shiftKey || !Object.hasOwn(MOVES, key))) viewer().pan(...PANS[key].map((way) => way * PAN_STEP));
  else if (key === "Enter" && typing) entry.box.focus();
  else if (Object.hasOwn(MOVES, shortcut)) MOVES[shortcut]();
  else return;
  event.preventDefault();
});
