"use strict";
// The page of `hermes-kernel ui`. It polls for approval requests ("questions" in its API) and for
// the history. Text from cells and servers enters the page only as text nodes, through `make`.

const POLL_MS = 700;
// The buttons are disabled for this long after the cards move, so that a click that was meant for
// one request does not answer another.
const PAUSE_MS = 500;
const ANSWERED_KEPT = 3;
const SHORT_FIELD_LENGTH = 24;
const PAGE_SIZE = 50;
const ANSWERED = {
  call: ["good", "Allowed one call"],
  batch: ["good", "Allowed all"],
  cell: ["good", "Allowed for the rest of the cell"],
  no: ["bad", "Refused one call"],
  none: ["bad", "Refused all"],
  values: ["good", "Sent to the server"],
  declined: ["bad", "Declined"],
  stale: ["", "No longer waiting: answered elsewhere, timed out, or its cell ended"],
};

const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const waiting = new Map();
const finished = new Set();
let pauseTimer = null;
let limit = PAGE_SIZE;

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const badge = (kind, text) => make("span", { class: `badge ${kind}` }, text);
const titled = (title, content) => (content ? [make("h4", {}, title), content] : []);
const block = (text) => text && make("pre", { tabindex: 0 }, text);
const folder = (path) => make("span", { title: path }, `in ${path.split("/").pop()}`);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function facts(...parts) {
  return make("p", { class: "facts" }, ...parts.map((part) => part && make("span", {}, part)));
}

function table(label, [heading, ...rows]) {
  const body = make("tbody", {});
  const field = (each) => make("td", { class: each.length <= SHORT_FIELD_LENGTH ? "short" : "" }, each);
  for (const row of rows) body.append(make("tr", {}, ...row.map(field)));
  const head = make("tr", {}, ...heading.map((each) => make("th", { scope: "col" }, each)));
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": label };
  return make("div", region, make("table", {}, make("thead", {}, head), body));
}

async function api(path, body) {
  const headers = { Authorization: `Bearer ${token}` };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`/api/${path}`, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("The page has lost its server. Run hermes-kernel ui again.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

function report(text) {
  const notice = byId("trouble");
  if (notice.textContent === text) return;
  notice.textContent = text;
  notice.hidden = !text;
  pauseButtons();
}

// Approval requests

function pauseButtons() {
  const mark = (value) => {
    for (const button of document.querySelectorAll(".actions button")) button.ariaDisabled = value;
  };
  mark("true");
  clearTimeout(pauseTimer);
  pauseTimer = setTimeout(() => mark("false"), PAUSE_MS);
}

function formCard(question) {
  const { message, fields } = question.form;
  const inputs = fields.map(() => make("input", { type: "text", autocomplete: "off" }));
  const typed = () => Object.fromEntries(fields.map(([name], n) => [name, inputs[n].value]));
  const problem = make("p", { class: "caution", role: "alert", hidden: "" });
  const showProblem = (text) => Object.assign(problem, { textContent: text, hidden: false });
  const choices = [["values", fields.length ? "Send" : "Accept", "yes"], ["declined", "Decline", "no"]];
  const buttons = choices.map(([outcome, text, kind]) => {
    const button = make("button", { type: "button", class: kind }, text);
    button.onclick = () =>
      button.ariaDisabled !== "true" && answer(question.id, outcome === "values" ? typed() : "no", outcome, showProblem);
    return button;
  });
  return make(
    "article",
    { class: "question", tabindex: -1, "aria-label": question.tool },
    make("h3", {}, make("code", {}, question.tool), " ", badge("warn", "the server asks")),
    facts(folder(question.workspace), question.session && `session ${question.session}`, make("time", {})),
    ...question.cautions.map((text) => make("p", { class: "caution" }, text)),
    ...titled("In the server's own words", block(message)),
    ...fields.map(([, label], n) => make("label", { class: "field" }, label, inputs[n])),
    problem,
    make("div", { class: "actions" }, ...buttons),
  );
}

function questionCard(question) {
  if (question.form) return formCard(question);
  const { count, common } = question;
  const choices = count > 1
    ? [["batch", `Allow all ${count}`, "yes"], ["none", "Refuse all", "no"],
      ["call", "Allow the first"], ["no", "Refuse the first"]]
    : [["call", "Allow", "yes"], ["no", "Refuse", "no"]];
  const buttons = [...choices, ["cell", "Allow this tool for the whole cell"]].map(([choice, text, kind]) => {
    const button = make("button", { type: "button", class: kind ?? "" }, text);
    button.onclick = () => button.ariaDisabled !== "true" && answer(question.id, choice);
    return button;
  });
  const pairs = common.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]);
  return make(
    "article",
    { class: "question", tabindex: -1, "aria-label": question.tool },
    make("h3", {}, make("code", {}, question.tool), " ", badge("warn", plural(count, "call"))),
    facts(folder(question.workspace), question.session && `session ${question.session}`, question.rule, make("time", {})),
    ...question.cautions.map((text) => make("p", { class: "caution" }, text)),
    ...titled(count > 1 ? "In every call" : "Arguments", pairs.length && make("dl", {}, ...pairs)),
    ...titled("The change", question.diff && block(question.diff)),
    ...titled("What differs", question.table.length && table("What differs", question.table)),
    !pairs.length && !question.table.length && facts("No arguments."),
    question.description &&
      make("details", {}, make("summary", {}, "What the server says of this tool"), block(question.description)),
    make("div", { class: "actions" }, ...buttons),
  );
}

async function answer(id, choice, outcome = choice, showProblem = report) {
  const entry = waiting.get(id);
  if (entry.isSending) return;
  entry.isSending = true;
  try {
    await api(`questions/${id}`, { answer: choice });
    finish(id, outcome);
  } catch (error) {
    if (error.status === 404) finish(id, "stale");
    else showProblem(error.message);
  }
  entry.isSending = false;
}

function finish(id, outcome) {
  const { card, question } = waiting.get(id);
  const hadFocus = card.contains(document.activeElement);
  waiting.delete(id);
  finished.add(id);
  card.classList.add("over");
  card.replaceChildren(make("code", {}, question.tool), badge(...ANSWERED[outcome]));
  byId("spoken").textContent = card.textContent;
  if (hadFocus) card.focus();
  const others = [...document.querySelectorAll(".question.over")].filter((each) => each !== card);
  for (const old of others.slice(0, 1 - ANSWERED_KEPT)) old.remove();
  pauseButtons();
  showCounts();
}

function showCounts() {
  byId("count").textContent = waiting.size;
  byId("count").classList.toggle("some", waiting.size > 0);
  byId("no-questions").hidden = waiting.size > 0;
  document.title = `${waiting.size ? `(${waiting.size}) ` : ""}hermes-kernel`;
  for (const { card, question } of waiting.values()) {
    const left = Math.max(Math.round(question.expires_at - Date.now() / 1000), 0);
    const seconds = String(left % 60).padStart(2, "0");
    card.querySelector("time").textContent = `${Math.floor(left / 60)}:${seconds} left`;
  }
}

async function loadQuestions() {
  const { questions, warnings } = await api(`questions?known=${[...waiting.keys()]}`);
  const live = new Set(questions.map((question) => question.id));
  for (const [id, entry] of waiting) {
    // A warning may mean that a host did not reply, and its requests may still be waiting.
    const mayStillWait = warnings.length && entry.question.expires_at * 1000 > Date.now();
    if (!live.has(id) && !entry.isSending && !mayStillWait) finish(id, "stale");
  }
  for (const question of questions.filter(({ id }) => !waiting.has(id) && !finished.has(id))) {
    const card = byId("questions").appendChild(questionCard(question));
    waiting.set(question.id, { card, question });
    byId("spoken").textContent = `${plural(question.count, "call")} of ${question.tool} waiting`;
    pauseButtons();
  }
  showCounts();
  return warnings;
}

// History

function verdict(call) {
  if (call.outcome === "denied") return badge("bad", `refused: ${call.reason}`);
  const kind = call.outcome !== "ok" ? "bad" : call.may_write ? "warn" : "good";
  return badge(kind, call.may_write && call.sent !== false ? `written: ${call.outcome}` : call.outcome);
}

function cellDetails(cell) {
  const rows = cell.calls.map((call, index) => [
    String(index + 1),
    call.tool ? `${call.server}/${call.tool}` : call.name,
    call.arguments ?? (call.arguments_hash ? `hash ${call.arguments_hash.slice(0, 12)}` : "not kept"),
    make("div", {}, verdict(call), facts(call.approval && `approved (${call.approval})`, call.rule, call.error)),
  ]);
  const lacksArguments = cell.calls.some((call) => call.arguments === null && call.arguments_hash);
  return [
    facts(cell.id, cell.client ?? cell.source, folder(cell.folder), cell.duration_seconds !== null && `${cell.duration_seconds} s`),
    ...titled("Code", block(cell.code)),
    ...titled("Calls", rows.length && table("Calls", [["#", "Tool", "Arguments", "Verdict"], ...rows])),
    lacksArguments && facts("To keep the arguments themselves, set code_execution.history.arguments to full."),
    ...titled("Output", block(cell.output)),
    ...titled("Result", block(cell.result)),
    ...titled("Error", block(cell.error)),
    ...titled("Warning", block(cell.warning)),
    ...titled("Connections", block(cell.connections?.map((each) => `${each.address}  ${each.outcome}  ${each.why ?? ""}`).join("\n"))),
  ].filter(Boolean);
}

async function fillCell(row) {
  const content = await api(`cells/${row.dataset.id}`).then(cellDetails, (error) => [error.message]);
  row.lastChild.replaceChildren(...content);
}

function cellRow(cell) {
  let row = byId(`cell-${cell.id}`);
  if (!row) {
    const attributes = { class: "cell", id: `cell-${cell.id}`, "data-id": cell.id };
    row = make("details", attributes, make("summary", {}), make("div", {}));
    row.ontoggle = () => row.open && fillCell(row);
  }
  const state = JSON.stringify(cell);
  if (row.state === state) return row;
  row.state = state;
  const kind = { success: "good", running: "" }[cell.status] ?? "bad";
  const when = new Date(cell.started_at).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  row.firstChild.replaceChildren(...[
    badge(kind, cell.status),
    make("code", {}, cell.label || cell.preview.trim().replaceAll("\n", " \u21B5 ")),
    cell.calls_written && badge("warn", `${cell.calls_written} written`),
    cell.calls_refused && badge("bad", `${cell.calls_refused} refused`),
    facts(`${cell.tool_calls_made} sent`, cell.session, when),
  ].filter(Boolean));
  if (row.open) fillCell(row);
  return row;
}

const filters = () => `${new URLSearchParams(new FormData(byId("filters")))}&limit=${limit}`;

async function loadCells() {
  const asked = filters();
  const { cells, sessions, has_more } = await api(`cells?${asked}`);
  if (asked !== filters()) return;
  const select = byId("filters").elements.session;
  const listed = new Set([...select.options].map((option) => option.value));
  for (const name of sessions) if (!listed.has(name)) select.add(new Option(name, name));
  // Existing rows are left in place, so that they keep the focus and the selection.
  const list = byId("cells");
  const rows = cells.map(cellRow);
  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index] ?? null));
  byId("no-cells").hidden = rows.length > 0;
  byId("more").hidden = !has_more;
}

const reloadCells = () => loadCells().catch((error) => report(error.message));

async function poll() {
  try {
    const warnings = await loadQuestions();
    if (!document.hidden) await loadCells();
    report(warnings.join(" "));
  } catch (error) {
    report(error.message);
  }
  setTimeout(poll, POLL_MS);
}

byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").oninput = () => {
  limit = PAGE_SIZE;
  reloadCells();
};
byId("more").onclick = () => {
  limit += PAGE_SIZE;
  reloadCells();
};
poll();
