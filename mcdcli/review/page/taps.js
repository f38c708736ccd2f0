// Double clicks and double taps. The first often changes the page, so that the second falls on something else.

const DOUBLE_TAP = 350; // milliseconds
const FINGER = 40; // pixels

const taps = { byFinger: false, last: undefined, previous: undefined, isSecond: false, lastGrade: -Infinity };

// Safari says of every click that a mouse made it.
addEventListener("pointerdown", (event) => (taps.byFinger = event.pointerType !== "mouse"), true);
addEventListener(
  "click",
  (event) => {
    const { last } = taps;
    const isAgain = last && event.timeStamp - last.timeStamp < DOUBLE_TAP && Math.hypot(event.screenX - last.screenX, event.screenY - last.screenY) < FINGER;
    taps.isSecond = event.detail > 0 && (taps.byFinger ? Boolean(isAgain) : event.detail > 1);
    Object.assign(taps, { previous: last, last: event });
  },
  true,
);

// For a control that gives or takes a grade. If it `movesOn`, a second finger would grade the next item unseen.
function once(action, movesOn = true) {
  return (event) => {
    const isTap = event.detail > 0 && taps.byFinger;
    const isHasty = isTap && event.timeStamp - taps.lastGrade < DOUBLE_TAP;
    if (isTap && movesOn) taps.lastGrade = event.timeStamp;
    // Enter would press a button that kept the focus.
    if (event.detail) event.currentTarget.blur();
    if (!taps.isSecond && !isHasty) action();
  };
}
