// The box for a typed label. What stands in it belongs to one item, and is stored whenever the reviewer leaves it.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

// A label, or what is wrong with the text.
function readTyped(text) {
  if (text === CANNOT_TELL) return { label: text };
  if (regression) {
    const [parts, outputs] = [text.split(";").map((part) => part.trim()), Math.max(data.classes.length, 1)];
    if (parts.length === outputs && parts.every((part) => NUMBER.test(part) && Number.isFinite(Number(part)))) {
      return { label: parts.map(Number).join(";") };
    }
    return { fault: outputs > 1 ? `Type ${outputs} numbers with ; between them.` : "Type a number, with a decimal point." };
  }
  const named = data.classes.find((name) => name === text) ?? data.classes.find((name) => name.toLowerCase() === text.toLowerCase());
  return named === undefined && data.classes_complete ? { fault: "Choose one of the model's classes." } : { label: named ?? text };
}

const entry = {
  box: null, // only where labels are typed
  item: undefined,
  edited: false,
  faulty: new Map(), // by item: text that is no label, kept until it is corrected

  build(hint, suggestions) {
    const box = (this.box = element("input"));
    Object.assign(box, { id: "typed", placeholder: hint, autocomplete: "off", ariaLabel: "True label", enterKeyHint: "next" });
    box.oninput = () => {
      this.edited = true;
      box.setCustomValidity("");
      $("download").disabled = false;
    };
    // Typing replaces an earlier label, and never adds to it.
    box.onfocus = () => this.edited || box.select();
    box.onclick = () => this.edited || this.faulty.has(this.item) || box.select();
    // A switch to another window leaves the box active, with its typing unfinished.
    box.onblur = () => document.activeElement !== box && this.edited && (this.keep(), draw());
    document.addEventListener("visibilitychange", () => this.edited && this.store());
    addEventListener("pagehide", () => this.keep());
    const known = Object.assign(element("datalist", "", ...suggestions.map((name) => new Option(name))), { id: "known" });
    if (suggestions.length) box.setAttribute("list", known.id);
    return [box, known];
  },

  show(item) {
    if (!this.box || (this.edited && item === this.item)) return;
    const label = item === undefined ? undefined : grades.label(item);
    const text = this.faulty.get(item) ?? (label === undefined || label === CANNOT_TELL || offered.includes(label) ? "" : label);
    Object.assign(this, { item, edited: false });
    this.box.value = text;
    this.box.setCustomValidity(this.faulty.has(item) ? readTyped(text).fault : "");
    if (document.activeElement === this.box) this.box.select();
  },

  store() {
    const text = this.box.value.trim();
    const { label, fault } = text ? readTyped(text) : {};
    if (label !== undefined) record(this.item, label);
    if (fault) this.faulty.set(this.item, text);
    else this.faulty.delete(this.item);
  },

  keep() {
    if (this.edited) this.store();
    this.edited = false;
  },

  submit() {
    const isEmpty = !this.box.value.trim();
    this.keep();
    if (isEmpty || this.faulty.has(this.item)) return draw();
    if (offered.length) document.activeElement.blur();
    else this.box.focus();
    goOn();
  },

  discard() {
    this.edited = false;
    this.faulty.delete(this.item);
  },

  // About the selected item's text if that is at fault, else about another's.
  complaint() {
    const item = this.faulty.has(current()) ? current() : this.faulty.keys().next().value;
    if (item === undefined) return "";
    return `Not saved for ${items.id[item]}: “${this.faulty.get(item)}”. ${readTyped(this.faulty.get(item)).fault}`;
  },
};
