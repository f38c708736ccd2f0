// The reviewer's labels: kept in the browser's storage, and exported as a CSV.

const CANNOT_TELL = "?";

class Picks {
  constructor(onChange) {
    this.prefix = `mcdcli:${data.key}:`;
    this.known = new Map();
    this.stored = true;
    try {
      for (const key of Object.keys(localStorage)) this.read(key, localStorage.getItem(key));
    } catch {
      this.stored = false;
    }
    // One entry a pick, so that two windows on one queue do not overwrite each other.
    addEventListener("storage", (event) => {
      if (event.key === null) this.known.clear();
      else this.read(event.key, event.newValue);
      onChange();
    });
  }

  read(key, text) {
    if (!key.startsWith(this.prefix)) return;
    const name = key.slice(this.prefix.length);
    if (text === null) this.known.delete(name);
    else this.known.set(name, JSON.parse(text));
  }

  // The figures are part of the name: another picture under an old id must not inherit its label.
  static nameOf(item) {
    return `${items.id[item]}|${items.mean[item]}|${items.std[item]}|${items.scored_at?.[item] ?? ""}`;
  }

  label(item) {
    return this.known.size ? this.known.get(Picks.nameOf(item))?.[0] : undefined;
  }

  set(item, label) {
    const name = Picks.nameOf(item);
    const pick = [label, new Date().toISOString().replace(/\.\d+/, "")];
    if (label === undefined) this.known.delete(name);
    else this.known.set(name, pick);
    try {
      if (label === undefined) localStorage.removeItem(this.prefix + name);
      else localStorage.setItem(this.prefix + name, JSON.stringify(pick));
    } catch {
      this.stored = false;
    }
  }

  labelled() {
    const ids = new Set([...this.known.keys()].map((name) => name.replace(/(\|[^|]*){3}$/, "")));
    const found = [];
    items.id.forEach((id, item) => ids.has(id) && this.label(item) !== undefined && found.push(item));
    return found;
  }

  csv() {
    const rows = this.labelled().map((item) => {
      const [label, time] = this.known.get(Picks.nameOf(item));
      const queue = items.reason[item] ? "referred" : "positives";
      return [items.id[item], label, items.prediction[item], items.reason[item], queue, time];
    });
    const header = ["id", "label", "prediction", "reason", "review_queue", "reviewed_at"];
    return [header, ...rows].map((row) => row.map(csvCell).join(",") + "\n").join("");
  }
}

// As in a results file: an apostrophe before whatever a spreadsheet would run as a formula.
function csvCell(text) {
  if (/^'* *[-=+@\t\r\n＝＋－＠]/.test(text) && !/^-[\d.]+(e[-+]?\d+)?(;-?[\d.]+(e[-+]?\d+)?)*$/i.test(text)) text = "'" + text;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function download(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
