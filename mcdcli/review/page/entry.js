// The box for a typed label. What stands in it belongs to one item, and is stored whenever the reviewer leaves it.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

// A label, or what is wrong with the text. The beginning of a class is a `proposal`, which only Enter accepts.
function readTyped(text) {
  if (text === CANNOT_TELL) return { label: text };
  if (regression) {
    const [parts, outputs] = [text.split(";").map((part) => part.trim()), Math.max(data.classes.length, 1)];
    if (parts.length === outputs && parts.every((part) => NUMBER.test(part) && Number.isFinite(Number(part)))) {
      return { label: parts.map(Number).join(";") };
    }
    return { fault: outputs > 1 ? `Type ${outputs} numbers with ; between them.` : "Type a number, with a decimal point." };
  }
  if (data.classes.includes(text)) return { label: text };
  const begun = data.classes.filter((name) => name.toLowerCase().startsWith(text.toLowerCase()));
  const whole = begun.filter((name) => name.length === text.length);
  if (whole.length === 1 || !data.classes_complete) return { label: whole[0] ?? text };
  // 5 is no beginning of 50.
  if (!begun.length || NUMBER.test(text)) return { fault: "Choose one of the model's classes." };
  if (begun.length === 1) return { proposal: begun[0], fault: `Press Enter in the box for “${begun[0]}”.` };
  return { fault: `It could be ${begun.slice(0, 3).map((name) => `“${name}”`).join(" or ")}${begun.length > 3 ? ", or others" : ""}.` };
}

// An item's label, unless a button shows that.
function typedLabel(item) {
  const label = item === undefined ? undefined : grades.label(item);
  return label === undefined || label === CANNOT_TELL || offered.includes(label) ? "" : label;
}

const entry = {
  box: null, // only where labels are typed
  item: undefined,
  edited: false,
  over: undefined, // the stamp of the grade that the typing replaces
  faulty: new Map(), // by item: text that is no label, kept until it is corrected

  build(hint, suggestions) {
    const box = (this.box = element("input"));
    Object.assign(box, { id: "typed", placeholder: hint, autocomplete: "off", ariaLabel: "True label", enterKeyHint: "next" });
    box.oninput = () => {
      this.edited = true;
      box.setCustomValidity("");
      $("download").disabled = false;
      drawLast();
    };
    // Typing replaces an earlier label, and never adds to it.
    box.onfocus = () => this.edited || box.select();
    box.onclick = () => this.edited || this.faulty.has(this.item) || box.select();
    // A switch to another window leaves the box active, with its typing unfinished.
    box.onblur = () => document.activeElement !== box && this.edited && (this.keep(), draw());
    document.addEventListener("visibilitychange", () => this.edited && box.value.trim() && this.store());
    addEventListener("pagehide", () => this.keep());
    const known = Object.assign(element("datalist", "", ...suggestions.map((name) => new Option(name))), { id: "known" });
    if (suggestions.length) box.setAttribute("list", known.id);
    return [box, known];
  },

  // Another window has graded the item since the typing began.
  isOvertaken() {
    return this.over !== grades.stamp(this.item);
  },

  show(item) {
    if (!this.box || (this.edited && item === this.item && !this.isOvertaken())) return;
    Object.assign(this, { item, edited: false, over: grades.stamp(item) });
    this.box.value = this.faulty.get(item) ?? typedLabel(item);
    this.box.setCustomValidity(this.faulty.has(item) ? readTyped(this.box.value).fault : "");
    if (document.activeElement === this.box) this.box.select();
  },

  // Carries on with text whose first letters were taken for shortcuts.
  begin(text) {
    this.box.focus();
    this.box.value = text;
    this.box.oninput();
  },

  store() {
    if (this.isOvertaken()) return;
    const text = this.box.value.trim();
    const { label, fault } = text ? readTyped(text) : {};
    if (label !== undefined || (!text && typedLabel(this.item))) record(this.item, label);
    if (fault) this.faulty.set(this.item, text);
    else this.faulty.delete(this.item);
    this.over = grades.stamp(this.item);
  },

  keep() {
    if (this.edited) this.store();
    this.edited = false;
  },

  proposal() {
    const text = this.box?.value.trim();
    return text && (this.edited || this.faulty.has(this.item)) ? readTyped(text).proposal : undefined;
  },

  submit() {
    const [isEmpty, proposal] = [!this.box.value.trim(), this.proposal()];
    if (proposal) this.begin(proposal);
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
    const stays = grades.of(item) ? ` Its label is still ${gradeWords(grades.of(item))}.` : "";
    return `Not saved for ${items.id[item]}: “${this.faulty.get(item)}”. ${readTyped(this.faulty.get(item)).fault}${stays}`;
  },
};
