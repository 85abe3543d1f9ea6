// Leads a participant through the screens.
const NOT_KEPT = "This browser is not keeping your progress. Save your results before you reload or close the page.";
let game;
// The id of the section on show. On "ask", `game` is only offered, and is not yet this participant's.
let section;
const rescued = new WeakSet();

function show(name) {
  section = name === "game" && finished(game) ? "end" : name;
  if (section === "kept") drawKeptGames(keptGames(), (chosen) => enter(chosen, "game"));
  else ({ ask: drawQuestion, instructions: drawInstructions, game: drawMachine, end: drawEnd })[section](game);
  const atRisk = unkept.size > 0 || (!game.plays.length && !hasRoom());
  notify(atRisk ? NOT_KEPT : "");
  reveal(section, game);
}

// A game that storage refused is saved as a file when another takes its place, or it would go with the page.
function rescueOthers(chosen) {
  for (const other of unkept.values()) {
    if (other.participant === chosen.participant || rescued.has(other)) continue;
    rescued.add(other);
    saveGame(other);
  }
}

function enter(chosen, name) {
  rescueOthers(chosen);
  game = { ...latest(chosen), link };
  keep(game);
  setTabGame(game);
  show(name);
}

// Returns whether another tab had moved the game on. Input aimed at the stale screen is then dropped.
function catchUp() {
  const current = latest(game);
  if (current === game) return false;
  game = current;
  show(section);
  return true;
}

function play(arm) {
  if (section !== "game" || catchUp() || !playsLeft(game)) return;
  enter(afterPlay(game, arm), "game");
  $("arms").children[arm].firstChild.animate({ opacity: [0, 1] }, 200); // shows that a repeat has counted
}

function next() {
  if (catchUp() || playsLeft(game)) return;
  enter({ ...game, machine: game.machine + 1 }, "game");
  if (finished(game)) saveGame(game);
}

const startAnew = () => enter(newGame(), "instructions");

// A reload asks too, since that is how many labs ready a computer for the next person.
function greet() {
  const inTab = tabGame();
  // The tab's copy is ahead if storage was full.
  if (inTab) keep(inTab);
  game = inTab && startedFromThisLink(inTab) ? latest(inTab) : keptGames().find(startedFromThisLink);
  if (game?.plays.length) return show("ask");
  // Whoever has read the instructions keeps their condition. The ID is new, since a tab can be duplicated.
  enter(game ? newGame(game.rule, String(game.curriculum)) : newGame(), "instructions");
}

function main() {
  const fault = linkFault();
  if (fault) return notify(fault);

  buildPage();
  listenForPlays(play);
  $("start").onclick = $("continue").onclick = () => enter(game, "game");
  $("anew").onclick = startAnew;
  $("reset").onclick = () => {
    if (finished(game) || confirm("Leave this unfinished game? It stays among the kept games.")) startAnew();
  };
  $("help").onclick = () => show("instructions");
  $("next").onclick = next;
  $("save").onclick = $("partial").onclick = () => saveGame(latest(game));
  $("list").onclick = () => {
    const before = section;
    $("back").onclick = () => show(before);
    show("kept");
  };
  addEventListener("storage", catchUp);
  addEventListener("pageshow", (event) => event.persisted && greet());
  addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
  greet();
}

main();
