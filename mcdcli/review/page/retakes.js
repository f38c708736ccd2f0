// What earlier pages left: their grades, the retakes that they asked for, and the pictures that have come since.

const { awaited, replacements, newcomers, since } = data.retakes;
const isAwaited = (item) => item in awaited;
// An item that is here for its case, or for its retake, may have been graded in another browser.
const lacksGrade = (item) => grades.of(item) === undefined && !(item in data.earlier);
// What became of an earlier request is for `report` to say, though this browser still holds it.
const isNewRequest = (item, grade) => grade.about.retake && !(Date.parse(grade.time) <= 1000 * data.earlier[item]?.[0]);

// A request is open until its picture has a later answer. This browser may not hold the request itself.
function isUnmet(request) {
  const grade = grades.of(request);
  if (!grade || grade.about.retake || Date.parse(grade.time) <= 1000 * awaited[request]) return true;
  return grade.label === CANNOT_TELL && !grade.about.withdrawn;
}

const requestOf = (item) => newcomers[item] ?? item;
const day = (seconds) => new Date(1000 * seconds).toLocaleDateString("en-GB", { dateStyle: "medium" });

// A few words for the list.
function retakeStatus(item) {
  if (item in replacements) return "The retake has come";
  if (item in newcomers) return "May be a retake";
  if (!isAwaited(item)) return item in data.earlier ? `Graded earlier: ${gradeWords({ label: data.earlier[item][1], about: {} })}` : "";
  if (!isUnmet(item)) return "Request closed";
  return awaited[item] ? `Awaited since ${day(awaited[item])}` : "Still awaited";
}

function retakeWords(item) {
  if (replacements[item] === items.id[item]) return "This picture replaces one that had to be taken again.";
  if (item in replacements) return `This picture is named as a retake of ${replacements[item]}.`;
  const request = requestOf(item);
  if (!isAwaited(request)) return `${retakeStatus(item)}. It is here with the rest of its case, and needs no new label.`;
  if (!isUnmet(request)) return `The request to retake ${items.id[request]} is closed once you download your labels.`;
  if (request !== item) return `A retake of ${items.id[request]} is awaited. If this is it, close the request.`;
  return since[item].length ? `A retake is awaited. Close the request if it has come as ${since[item].join(" or ")}.` : "A retake is awaited. Close the request if none will come.";
}

// A plain "cannot tell" would leave the request open.
function closeRequest(request) {
  entry.keep();
  record(request, CANNOT_TELL, { withdrawn: true });
  draw();
}

function drawRetake(item) {
  $("retake-note").hidden = item === undefined || !retakeStatus(item);
  if ($("retake-note").hidden) return;
  const request = requestOf(item);
  $("retake-note").classList.toggle("waiting", isAwaited(request) || item in replacements);
  $("retake-words").textContent = retakeWords(item);
  $("close-request").hidden = !isAwaited(request) || !isUnmet(request);
  $("close-request").onclick = once(() => closeRequest(request));
}
