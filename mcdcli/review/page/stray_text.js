// Words and scanned codes. Their first characters pass for shortcuts, and are taken back once the rest shows what they are.

const LETTER = /^\p{L}$/u;
const isCharacter = (key) => [...key].length === 1;
const isDigit = (key) => /^\d$/.test(key);

// Returns a function that puts the grades and the selection back as they are now. Unlike undo, it frees a spot check.
function checkpoint() {
  const { at, ended, unfinished } = state;
  const [written, changed, zoomed] = [grades.journal.length, changes.length, !$("zoom").hidden];
  return () => {
    grades.revert(written);
    changes.length = changed;
    if (unfinished !== undefined) justGraded.add(unfinished);
    select(at, ended, unfinished);
    enlarge(zoomed);
  };
}

const WORD_GAP = 700; // milliseconds, within which a key carries on a word
// No word begins so. It is quick grading, which one wrong key must not take back.
const NO_WORD = /(.)\1\1|.{6}/iu;

const word = {
  letters: "",
  isText: false,
  time: -Infinity,

  hear({ key, timeStamp }, shortcut) {
    const spells = this.letters && (LETTER.test(key) || key === " ") && !(shortcut && NO_WORD.test(this.letters + key));
    const goesOn = isCharacter(key) && timeStamp - this.time < WORD_GAP && (this.isText || spells);
    if (!goesOn) Object.assign(this, { letters: "", isText: false, restore: checkpoint() });
    if (shortcut && LETTER.test(key)) this.letters += key;
    this.time = timeStamp;
  },

  // Takes back what its first letters did, and sends it to the box if there is one.
  type(key) {
    const { letters } = this;
    // A space scrolls and presses buttons. Beside buttons, a digit with no class is a slip.
    const showsWord = key === " " ? letters.length > 1 : !offered.length || LETTER.test(key) || !isCharacter(key);
    if (!showsWord) return;
    if (letters) this.restore();
    this.letters = "";
    if (entry.box && !entry.box.disabled) return letters ? entry.begin(letters) : entry.box.focus();
    this.refuse();
  },

  refuse() {
    Object.assign(this, { letters: "", isText: true });
    tell("Typed text does nothing here.");
  },
};

// Milliseconds, within which nobody judges an item. The labels of one item may follow each other faster.
const CODE_GAP = multilabel ? 50 : 250;
const CODE_LENGTH = 4; // keys, at least

// A hasty run with digits, as from a barcode scanner. It shows itself by its Enter or Tab, or by a key that is no shortcut.
const code = {
  time: -Infinity,

  // Returns whether the key belongs to a code.
  hear({ key, timeStamp, repeat }, shortcut) {
    if (timeStamp - this.time >= CODE_GAP || repeat) Object.assign(this, { keys: [], strays: [], restore: checkpoint() });
    this.keys.push(key);
    if (!shortcut) this.strays.push(key);
    this.time = isCharacter(key) ? timeStamp : -Infinity;
    // Among other shortcuts, a digit with no class is a slip.
    const isOdd = this.keys.every(isDigit) ? this.strays.length > 0 : !this.strays.every(isDigit);
    const shows = isCharacter(key) ? isOdd : ["Enter", "Tab"].includes(key);
    return shows && this.keys.length >= CODE_LENGTH && this.keys.some(isDigit);
  },

  takeBack() {
    this.restore();
    word.refuse();
    word.time = this.time;
  },
};

const endRuns = () => (word.time = code.time = -Infinity);
