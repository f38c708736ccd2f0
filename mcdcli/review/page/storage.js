// Runs before the rest of the page is read.
//
// Now and then Chromium gives a page from the disk an empty storage of its own, which takes every label and keeps none.
// An empty storage is therefore trusted only once a mark in it has outlasted a reload.

const storageLasts = (() => {
  const MOST_RELOADS = 12;
  if (location.protocol !== "file:" || !navigator.userAgent.includes("Chrome/")) return true;
  try {
    const [reloads, lasts] = [history.state?.reloads ?? 0, localStorage.length > 0];
    if (lasts || reloads >= MOST_RELOADS) {
      if (reloads) history.replaceState(null, "");
      return lasts;
    }
    localStorage.setItem("mcdcli", "");
    history.replaceState({ reloads: reloads + 1 }, "");
    location.reload();
  } catch {}
  return false;
})();
