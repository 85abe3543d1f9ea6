// Turns clicks, taps and keys into the plays that were meant.
// How long the second half of a double click or tap is waited out, in milliseconds.
const PAUSE = { screen: 600, play: 300 };
let pauseTimer;

// A clear sheet over the page takes the clicks, so that none lands on a button that has just appeared.
function pausePointer(after) {
  document.body.dataset.pause = after;
  clearTimeout(pauseTimer);
  pauseTimer = setTimeout(() => delete document.body.dataset.pause, PAUSE[after]);
}

function listenForPlays(play) {
  // A press that begins on the sheet neither moves the focus nor becomes a click once the sheet has gone.
  for (const type of ["mousedown", "touchend"])
    $("sheet").addEventListener(type, (event) => event.cancelable && event.preventDefault());

  // Enter and Space press the focused button, so only Tab may leave the focus on an arm.
  const leaveArms = () => {
    if ($("arms").contains(document.activeElement)) $("name").focus({ preventScroll: true });
  };
  $("arms").addEventListener("mousedown", (event) => event.preventDefault());
  [...$("arms").children].forEach((button, arm) => {
    button.onclick = (event) => {
      const byPointer = event.detail > 0;
      if (byPointer) {
        leaveArms();
        pausePointer("play");
      }
      play(arm);
    };
  });

  addEventListener("keydown", (event) => {
    // A held key counts once.
    if (event.repeat) {
      if (event.key === "Enter") event.preventDefault();
      return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    // The physical key too, since some layouts need Shift for digits.
    const digit = Number(/^\d$/.test(event.key) ? event.key : event.code.match(/^Digit(\d)$/)?.[1]);
    if (digit >= 1 && digit <= ARMS) {
      leaveArms();
      play(digit - 1);
    }
  });
}
