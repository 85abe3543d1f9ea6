"use strict";
const $ = (id) => document.getElementById(id);
const design = JSON.parse($("design").textContent);
const { arms: ARMS, trials: TRIALS } = design;
const MAKERS = { blue: "Blue Stripe", green: "Green Dot", both: "Blue Stripe and Green Dot" };
const query = new URLSearchParams(location.search);
const asked = { rule: query.get("rule"), curriculum: query.get("curriculum") };
const offered = { rule: Object.keys(design.stock), curriculum: ["true", "false"] };
// Each link has its own saved game, so opening one condition never overwrites another.
const KEY = ["jaxcomp-casino", location.pathname, asked.rule, asked.curriculum].join(" ");

// The whole game. It holds its own tasks, so a page rebuilt in mid-study cannot change them.
// `machine` counts machines from 0 across casinos; `plays` holds [choice, reward] in time order.
let state;

const pick = (items) => items[Math.floor(Math.random() * items.length)];
const normal = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
const subtasks = () => (state.curriculum ? 3 : 1);
const finished = () => state.machine === design.tasks * subtasks();
const playsLeft = () => (state.machine + 1) * TRIALS - state.plays.length;
const coins = () => state.plays.reduce((sum, [, reward]) => sum + Number(reward.toFixed(1)), 0).toFixed(1);
const fileName = () => `casino-${state.rule}-${state.participant}.csv`;

function newGame() {
  const rule = asked.rule ?? pick(offered.rule);
  const stock = [...design.stock[rule]];
  const draw = () => stock.splice(Math.floor(Math.random() * stock.length), 1)[0];
  const [id] = crypto.getRandomValues(new BigUint64Array(1));
  return {
    participant: `p${id.toString(36)}`, // the letter stops a spreadsheet from reading a number
    rule,
    curriculum: (asked.curriculum ?? pick(offered.curriculum)) === "true",
    tasks: Array.from({ length: design.tasks }, draw),
    reading: true,
    machine: 0,
    plays: [],
  };
}

function machine(index) {
  const task = Math.floor(index / subtasks());
  const subtask = index % subtasks();
  const part = state.curriculum ? subtask : 2;
  const { names, means, linear_left } = state.tasks[task];
  const maker = (arm) => {
    if (part < 2) return ["blue", "green"][part];
    if (state.rule === "additive") return "both";
    return arm < ARMS / 2 === linear_left ? "blue" : "green";
  };
  return { task, subtask, part, name: names[part], means: means[part], maker };
}

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = false;
}

function stored() {
  try {
    const saved = JSON.parse(localStorage.getItem(KEY));
    return saved?.tasks?.length === design.tasks && Array.isArray(saved.plays) ? saved : null;
  } catch {
    return null;
  }
}

function commit() {
  try {
    localStorage.setItem(KEY, JSON.stringify(state));
  } catch {
    notify("This browser is not keeping your progress. Please do not reload or close the page until the end.");
  }
  render();
}

function download() {
  const header = "participant,task,subtask,trial,choice,reward,condition,trial_within_subtask,function,rule";
  const condition = state.curriculum ? "compositional" : "noncompositional";
  const rows = state.plays.map(([choice, reward], i) => {
    const { task, subtask, name, means } = machine(Math.floor(i / TRIALS));
    const trial = i % (TRIALS * subtasks());
    return [state.participant, task, subtask, trial, choice, reward, condition, i % TRIALS, name, state.rule, ...means];
  });
  const lines = [[header, ...Array.from({ length: ARMS }, (_, arm) => `mean_${arm}`)], ...rows];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "text/csv" }));
  link.download = fileName();
  link.click();
}

function play(arm) {
  if (state.reading || finished() || !playsLeft()) return;
  const reward = Math.max(0, machine(state.machine).means[arm] + design.noise * normal());
  state.plays.push([arm, Number(reward.toFixed(4))]);
  commit();
  $("arms").children[arm].firstChild.animate({ opacity: [0, 1] }, 200); // shows that a repeat has counted
}

function next() {
  if (playsLeft()) return;
  state.machine += 1;
  commit();
  if (finished()) download();
}

function renderMachine() {
  const { part, subtask, maker } = machine(state.machine);
  const left = playsLeft();
  const [choice, reward] = left < TRIALS ? state.plays.at(-1) : [];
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
  const last = state.machine + 1 === design.tasks * subtasks();
  $("next").textContent = last ? "Finish" : subtask + 1 < subtasks() ? "Next machine" : "Next casino";
  $("next").disabled = left > 0;
  if (!left) $("next").focus();
  else if (left === TRIALS) $("name").focus();
}

function render() {
  const screen = finished() ? "end" : state.reading ? "instructions" : "game";
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  for (const field of ["rule", "curriculum"])
    for (const text of document.querySelectorAll(`[data-${field}]`))
      text.hidden = text.dataset[field] !== String(state[field]);
  $("start").textContent = state.plays.length ? "Back to the game" : "Start";
  $("score").hidden = $("help").hidden = screen !== "game";
  $("partial").hidden = finished() || !state.plays.length;
  $("reset").hidden = screen === "game" || !state.plays.length;
  $("place").textContent = `Casino ${Math.floor(state.machine / subtasks()) + 1} of ${design.tasks}`;
  $("coins").textContent = $("total").textContent = coins();
  $("file").textContent = fileName();
  if (screen === "game") renderMachine();
  else $(screen).querySelector("h2").focus();
}

function main() {
  for (const [field, value] of Object.entries(asked))
    if (value !== null && !offered[field].includes(value))
      return notify(`This link has ${field}=${value}. It must be ${offered[field].join(" or ")}.`);

  for (let arm = 0; arm < ARMS; arm++) {
    const button = document.createElement("button");
    button.className = "arm";
    button.innerHTML = `<span class="win"></span><span></span>${arm + 1}`;
    button.onclick = () => play(arm);
    $("arms").append(button);
  }
  document.querySelector("[data-tasks]").textContent = design.tasks;
  document.querySelector("[data-trials]").textContent = TRIALS;
  document.querySelector("footer").hidden = false;

  const read = (reading) => () => {
    state.reading = reading;
    commit();
  };
  $("start").onclick = read(false);
  $("help").onclick = read(true);
  $("next").onclick = next;
  $("save").onclick = $("partial").onclick = download;
  $("reset").onclick = () => {
    if (!confirm("This erases the game kept in this browser. Have its results been saved?")) return;
    state = newGame();
    commit();
  };
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    // A held key must not spend plays.
    if (event.repeat) return event.key === "Enter" ? event.preventDefault() : undefined;
    // The physical key too, since some layouts need Shift for digits.
    const digit = Number(/^\d$/.test(event.key) ? event.key : event.code.match(/^Digit(\d)$/)?.[1]);
    if (digit >= 1 && digit <= ARMS) play(digit - 1);
  });
  // A second tab follows the first, and so cannot overwrite it with an older game.
  addEventListener("storage", () => {
    state = stored() ?? state;
    render();
  });
  state = stored() ?? newGame();
  commit();
}

main();
