// The approval requests ("questions" in the API).
//
// A card that waits is never moved by another one: new cards go to the end, and an ended card keeps
// its size for as long as one below it waits.

const ENDED_KEPT = 5;
// A card that ended by itself keeps its size for this long in any case, since the person may still
// be about to click on it.
const LINGER_MS = 5000;
const LASTING = { always: "Always allow calls like this", always_any: "Always allow this tool" };

// Each card's entry by its id, in the order of the page. An entry with `shrinksAt` has ended.
const cards = new Map();
let isConnected = true;
const waiting = () => [...cards.values()].filter((entry) => !entry.shrinksAt);

function describeOutcome({ form, layout: { count }, stops_on_refusal }, outcome) {
  if (form && outcome === "values") return ["good", "Sent to the server"];
  if (form && ["no", "none"].includes(outcome)) return ["bad", "Declined"];
  const all = count > 1 ? ` all ${count}` : "";
  const first = count > 1 ? " the first call" : "";
  const nothing = form ? "No values were sent" : "Not allowed";
  return {
    call: ["good", `Allowed${first}`],
    batch: ["good", `Allowed${all}`],
    cell: ["good", "Allowed for the rest of the cell"],
    always: ["good", `Allowed${all}, and always for calls like this`],
    always_any: ["good", `Allowed${all}, and always for this tool`],
    covered: ["good", "Allowed by a rule that now covers it"],
    no: ["bad", `Refused${stops_on_refusal ? all : first}`],
    none: ["bad", `Refused${all}`],
    timed_out: ["bad", `${nothing}: nobody answered in time`],
    withdrawn: ["bad", `${nothing}: its cell stopped waiting`],
    failed: ["bad", `${nothing}: asking failed in another place`],
    host_ended: ["bad", `${nothing}: its host ended`],
  }[outcome] ?? ["", "Ended, but its host did not say how. See the history"];
}

function formParts(question) {
  const { message, fields } = question.form;
  const inputs = fields.map(() => make("input", { type: "text", autocomplete: "off" }));
  const typed = () => Object.fromEntries(fields.map(([name], n) => [name, inputs[n].value]));
  const problem = make("p", { class: "caution problem", role: "alert" });
  const showProblem = (text) => (problem.textContent = text);
  const body = [
    ...titled("In the server's own words", block(message)),
    ...fields.map(([, label], n) => make("label", { class: "field" }, label, inputs[n])),
    problem,
  ];
  const buttons = [
    guardedButton(fields.length ? "Send" : "Accept", "yes", () => answer(question.id, typed(), showProblem)),
    guardedButton("Decline", "no", () => answer(question.id, "no")),
  ];
  return { kind: "the server asks", body, buttons };
}

function callParts(question) {
  const { count } = question.layout;
  const button = (choice, text, kind = "") => guardedButton(text, kind, () => answer(question.id, choice));
  const buttons = count > 1
    ? [button("batch", `Allow all ${count}`, "yes"), button("none", "Refuse all", "no"), button("call", "Allow the first"),
      !question.stops_on_refusal && button("no", "Refuse the first")]
    : [button("call", "Allow", "yes"), button("no", "Refuse", "no")];
  buttons.push(button("cell", "Allow this tool for the whole cell"));
  for (const [choice, text] of Object.entries(LASTING)) {
    const words = question.remembers[choice];
    if (words) buttons.push(make("div", { class: "lasting" }, button(choice, text), make("div", {}, folded(words, (each) => each))));
  }
  const description = question.description &&
    make("details", {}, make("summary", {}, "What the server says of this tool"), block(question.description));
  return { kind: plural(count, "call"), body: [...drawLayout(question.layout), description], buttons };
}

function origin({ client, project, session, identity, label }) {
  return facts(client && `from ${client}`, `in ${project}`, session && `session ${session}`, identity && `for ${identity}`, label && `cell label: ${label}`);
}

function addCard(question) {
  const { kind, body, buttons } = question.form ? formParts(question) : callParts(question);
  const card = make(
    "article",
    { class: "question", tabindex: -1, "aria-label": question.tool },
    make("h3", {}, make("code", {}, question.tool), " ", badge("warn", kind)),
    make("p", { class: "state" }),
    origin(question),
    question.rule && facts(question.rule),
    ...question.cautions.map((text) => make("p", { class: "caution" }, text)),
    ...body,
    make("div", { class: "actions" }, ...buttons),
  );
  byId("questions").append(card);
  cards.set(question.id, { card, question });
  byId("spoken").textContent = `${question.tool} waits: ${kind}`;
}

async function answer(id, choice, showProblem = reportBriefly) {
  const entry = cards.get(id);
  if (entry.isSending || entry.shrinksAt) return;
  entry.isSending = true;
  showStates();
  try {
    await api(`questions/${id}`, { method: "POST", body: { answer: choice } });
    finish(entry, typeof choice === "string" ? choice : "values", 0);
  } catch (error) {
    // The next poll tells how the request ended, if it has.
    showProblem(error.status ? error.message : `${error.message} Your answer may not have arrived.`);
  }
  entry.isSending = false;
  showStates();
}

function finish(entry, outcome, lingerMs) {
  const { card, question } = entry;
  const [kind, text] = describeOutcome(question, outcome);
  entry.shrinksAt = performance.now() + lingerMs;
  entry.outcome = make("p", { class: `outcome ${kind}` }, text);
  if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
  card.classList.add("over");
  card.querySelector(".actions").append(entry.outcome);
  card.querySelector(".state").textContent = "ended";
  byId("spoken").textContent = `${question.tool}: ${text}`;
}

function shrinkEnded() {
  const entries = [...cards.values()];
  const firstFree = entries.findLastIndex((entry) => !(entry.shrinksAt <= performance.now())) + 1;
  for (const { card, question, outcome } of entries.slice(firstFree)) {
    if (card.classList.contains("small")) continue;
    card.classList.add("small");
    card.replaceChildren(make("code", {}, question.tool), outcome, origin(question));
  }
  if (firstFree === 0) entries.slice(0, -ENDED_KEPT).forEach(removeCard);
}

function removeCard({ card, question }) {
  card.remove();
  cards.delete(question.id);
}

function showStates() {
  shrinkEnded();
  const count = waiting().length;
  byId("count").textContent = isConnected ? count : "?";
  byId("count").classList.toggle("some", count > 0);
  byId("no-questions").hidden = !isConnected || cards.size > 0;
  byId("clear").classList.toggle("unused", cards.size === count);
  document.title = `${!isConnected ? "(not connected) " : count ? `(${count}) ` : ""}hermes-kernel`;
  for (const { card, question, isSending, isSilent } of waiting()) {
    const left = Math.max(Math.round(question.expires_at - Date.now() / 1000), 0);
    const time = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")} left`;
    const trouble = isSending ? "sending\u2026" : !isConnected ? "not connected" : isSilent && "its host does not reply";
    Object.assign(card.querySelector(".state"), { textContent: trouble || time, className: `state ${trouble ? "caution" : ""}` });
  }
}

async function loadQuestions() {
  try {
    const known = waiting().map((entry) => entry.question.id);
    const drawn = new Set(cards.keys());
    const { questions, warnings } = await api(`questions?known=${known}`, { seconds: 5 });
    for (const question of questions) {
      if (question.layout && !drawn.has(question.id)) addCard(question);
      const entry = cards.get(question.id);
      if (!entry || entry.shrinksAt || entry.isSending) continue;
      entry.isSilent = question.is_silent;
      if (question.outcome) finish(entry, question.outcome, LINGER_MS);
    }
    isConnected = true;
    report("questions", warnings.join("\n"));
  } catch (error) {
    isConnected = false;
    report("questions", error.message);
  }
  showStates();
}

byId("clear").onclick = () => {
  [...cards.values()].filter((entry) => entry.shrinksAt).forEach(removeCard);
  showStates();
};
