// Retakes that earlier pages asked for, and the pictures that have come since.

const { awaited, replacements, newcomers } = data.retakes;
const isAwaited = (item) => item in awaited;

// A request is open until its picture has a later grade. This browser may not hold the request itself.
function isUnmet(request) {
  const grade = grades.of(request);
  if (!grade || grade.about.retake || Date.parse(grade.time) <= 1000 * awaited[request]) return true;
  return grade.label === CANNOT_TELL && !grade.about.withdrawn && data.retakes.faults.includes(items.reason[request]);
}

const day = (seconds) => new Date(1000 * seconds).toLocaleDateString("en-GB", { dateStyle: "medium" });

// A few words for the list.
function retakeStatus(item) {
  if (item in replacements) return "The retake has come";
  if (item in newcomers) return "New since a retake was asked for";
  if (!isAwaited(item)) return "";
  if (!isUnmet(item)) return "Request closed";
  return awaited[item] ? `Awaited since ${day(awaited[item])}` : "Still awaited";
}

function retakeWords(item) {
  if (replacements[item] === items.id[item]) return "This picture replaces one that had to be taken again.";
  if (item in replacements) return `This picture replaces ${replacements[item]}, which had to be taken again.`;
  const request = newcomers[item] ?? item;
  if (!isUnmet(request)) return `The request to retake ${items.id[request]} is closed once you download your labels.`;
  if (item in newcomers) return `A retake of ${items.id[request]} is awaited. If this is it, close the request.`;
  const since = Object.keys(newcomers).filter((each) => newcomers[each] === item).map((each) => items.id[each]);
  return since.length ? `A retake is awaited. New in this case: ${since.join(", ")}.` : "A retake is awaited. Close the request if none will come.";
}

// A plain "cannot tell" would leave a poor picture to be taken again.
function closeRequest(request) {
  entry.keep();
  record(request, CANNOT_TELL, { withdrawn: true });
  draw();
}

function drawRetake(item) {
  $("retake-note").hidden = item === undefined || !retakeStatus(item);
  if ($("retake-note").hidden) return;
  const request = newcomers[item] ?? item;
  $("retake-words").textContent = retakeWords(item);
  $("close-request").hidden = !isAwaited(request) || !isUnmet(request);
  $("close-request").onclick = once(() => closeRequest(request));
}
