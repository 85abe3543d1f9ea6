// Draws the screens.
const MAKERS = { blue: "Blue Stripe", green: "Green Dot", both: "Blue Stripe and Green Dot" };

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function notify(text) {
  // Screen readers announce every change, even to the same text.
  if ($("notice").textContent !== text) $("notice").textContent = text;
  $("notice").hidden = !text;
}

const place = (game) => (finished(game) ? "Finished" : `Casino ${casino(game)} of ${game.tasks.length}`);

function summary(game) {
  const time = new Date(game.played).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `${place(game)}, ${coins(game)} coins${game.played ? `, last played ${time}` : ""}`;
}

function buildPage() {
  for (let arm = 0; arm < ARMS; arm++)
    $("arms").append(element("button", { className: "arm" }, element("span", { className: "win" }), element("span"), arm + 1));
  document.querySelector("[data-tasks]").textContent = design.tasks;
  document.querySelector("[data-trials]").textContent = TRIALS;
  document.querySelector("footer").hidden = false;
}

function drawQuestion(game) {
  $("question").textContent = `Is this ${finished(game) ? "finished" : "unfinished"} game yours?`;
  $("summary").textContent = `${summary(game)}.`;
  $("continue").textContent = finished(game) ? "Yes, show my results" : "Yes, continue my game";
}

function drawInstructions(game) {
  for (const field of ["rule", "curriculum"])
    for (const text of document.querySelectorAll(`[data-${field}]`))
      text.hidden = text.dataset[field] !== String(game[field]);
  $("start").textContent = game.plays.length ? "Back to the game" : "Start";
}

function drawMachine(game) {
  const { part, subtask, maker } = machineAt(game, game.machine);
  const left = playsLeft(game);
  const [choice, reward] = left < TRIALS ? game.plays.at(-1) : [];
  $("place").textContent = place(game);
  $("coins").textContent = coins(game);
  $("name").textContent = `${MAKERS[["blue", "green", "both"][part]]} machine`;
  $("plays").textContent = `${left} of ${TRIALS} plays left`;
  [...$("arms").children].forEach((button, arm) => {
    const [win, face] = button.children;
    win.textContent = arm === choice ? reward.toFixed(1) : "";
    face.className = `face ${maker(arm)}`;
    button.setAttribute("aria-label", `Button ${arm + 1}, ${MAKERS[maker(arm)]}`);
    button.disabled = !left;
  });
  $("outcome").textContent =
    left < TRIALS ? `Button ${choice + 1} paid ${reward.toFixed(1)} coins.` : `Click a button, or press 1 to ${ARMS}.`;
  const last = game.machine + 1 === machines(game);
  $("next").textContent = last ? "Finish" : subtask + 1 < subtasks(game) ? "Next machine" : "Next casino";
  $("next").disabled = left > 0;
}

function drawEnd(game) {
  $("total").textContent = coins(game);
  $("file").textContent = fileName(game);
}

function drawKeptGames(games, resume) {
  const exports = [...new Set(games.map((game) => game.rule))].sort().map((rule) => {
    const onclick = () => saveRule(rule, keptGames());
    return element("button", { className: "action", onclick }, `Save all ${rule} games`);
  });
  const items = games.map((game) => {
    const text = element("span", {}, element("b", {}, game.participant), ` ${summary(game)}`);
    const save = element("button", { onclick: () => saveGame(latest(game)) }, "Save");
    const open = element("button", { onclick: () => resume(game), hidden: finished(game) }, "Continue");
    return element("li", {}, text, open, save);
  });
  $("exports").replaceChildren(...exports);
  $("games").replaceChildren(...items);
}

let shown;

function reveal(screen, game) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  const played = game.plays.length > 0;
  $("score").hidden = $("help").hidden = screen !== "game";
  $("partial").hidden = !played || !["game", "instructions"].includes(screen);
  $("reset").hidden = !played || !["end", "instructions"].includes(screen);
  $("list").hidden = ["game", "kept"].includes(screen) || !keptGames().length;

  const view = [screen, game.participant, game.machine].join();
  if (view !== shown) {
    shown = view;
    scrollTo(0, 0);
    $(screen).querySelector("h2").focus({ preventScroll: true });
    pausePointer("screen");
  }
  if (screen === "game" && !playsLeft(game)) $("next").focus();
}
