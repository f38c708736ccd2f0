// Where the reviewer is, kept over a reload: the tab, the filters and the item.

const PLACE = `mcdcli-place:${data.key}`;
const FILTERS = ["search", "reason", "prediction", "status"];

const nameOf = (item) => `${items.id[item]} ${marksText(item)}`;
const openBefore = (at) => state.shown.slice(0, at).filter((item) => !grades.of(item)).length;

function keepPlace() {
  const { tab, at, ended } = state;
  const filters = FILTERS.map((id) => $(id).value);
  try {
    sessionStorage.setItem(PLACE, JSON.stringify({ tab, filters, item: nameOf(state.shown[at]), ended, open: openBefore(at + ended) }));
  } catch {}
}

function keptPlace() {
  try {
    return JSON.parse(sessionStorage.getItem(PLACE));
  } catch {
    return null;
  }
}

function resumePlace() {
  const place = keptPlace();
  if (!place || !Object.hasOwn(data.tabs, place.tab) || !tabItems(place.tab).length) {
    return openTab(data.tabs.referred.length || !data.tabs.positives.length ? "referred" : "positives");
  }
  openTab(place.tab);
  FILTERS.forEach((id, n) => {
    $(id).value = place.filters[n];
    if ($(id).selectedIndex < 0 || $(id).hidden) $(id).value = "";
  });
  filter();
  const at = state.shown.findIndex((item) => nameOf(item) === place.item);
  const ended = place.ended && at === state.shown.length - 1;
  // The page may have been written anew. New work further up is more urgent, and would go unnoticed.
  if (at >= 0 && openBefore(at + place.ended) <= place.open) select(at + (place.ended && !ended), ended);
}
