// The history. A row leaves the list only when the filters change, and a reload returns to the
// same rows and the same place.

const PAGE_SIZE = 50;
const RESTORED_AT_A_TIME = 500;
const filterForm = byId("filters");
const cellList = byId("cells");
// The filters that the rows on the page were found with, as a query.
let shownQuery = null;

function currentQuery() {
  const query = new URLSearchParams([...new FormData(filterForm)].filter(([, value]) => value));
  // The dates are days in the browser's time zone, and both belong to the range.
  for (const [key, daysLater] of [["since", 0], ["until", 1]]) {
    if (!query.has(key)) continue;
    const [year, month, day] = query.get(key).split("-").map(Number);
    query.set(key, Math.max(new Date(year, month - 1, day + daysLater) / 1000, 0));
  }
  return String(query);
}

function verdict(call) {
  if (call.outcome === "denied") return badge("bad", `refused: ${call.reason}`);
  const kind = call.outcome !== "ok" ? "bad" : call.may_write ? "warn" : "good";
  return badge(kind, call.may_write && call.sent !== false ? `written: ${call.outcome}` : call.outcome);
}

function callTable({ calls, matching }) {
  const draw = (indexes) => table("Calls", ["#", "Tool", "Arguments", "Verdict"], indexes, (index) => {
    const call = calls[index];
    const absent = call.arguments_hash ? `hash ${call.arguments_hash.slice(0, 12)}` : "not kept";
    return [
      String(index + 1),
      call.tool ? `${call.server}/${call.tool}` : call.name,
      folded(call.arguments ?? absent, (text) => text),
      make("div", {}, verdict(call), facts(call.approval && `approved (${call.approval})`, call.rule, call.error)),
    ];
  });
  if (matching.length === calls.length) return draw(matching);
  const showAll = plainButton(`Show all ${plural(calls.length, "call")}, not only those that match`, () => whole.replaceChildren(draw([...calls.keys()])));
  const whole = make("div", {}, draw(matching), showAll);
  return whole;
}

function cellDetails(cell) {
  const lacksArguments = cell.calls.some((call) => call.arguments === null && call.arguments_hash);
  return [
    facts(cell.id, `from ${cell.client ?? cell.source}`, `in ${cell.folder}`, cell.identity && `for ${cell.identity}`, cell.duration_seconds !== null && `${cell.duration_seconds} s`),
    ...titled("Code", block(cell.code)),
    ...titled("Calls", cell.calls.length > 0 && callTable(cell)),
    lacksArguments && facts("To keep the arguments themselves, set code_execution.history.arguments to full."),
    ...titled("Output", block(cell.output)),
    ...titled("Result", block(cell.result)),
    ...titled("Error", block(cell.error)),
    ...titled("Warning", block(cell.warning)),
    ...titled("Connections", block(cell.connections?.map((each) => `${each.address}  ${each.outcome}  ${each.why ?? ""}`).join("\n"))),
  ].filter(Boolean);
}

async function fillCell(row) {
  const { cell } = row;
  if (!row.open || row.filledFor === cell) return;
  row.filledFor = cell;
  const content = await api(`cells/${cell.id}?${shownQuery}`).then(cellDetails, (error) => {
    row.filledFor = null;
    return [error.message];
  });
  if (row.cell === cell) row.lastChild.replaceChildren(...content);
}

function cellRow(cell) {
  let row = byId(`cell-${cell.id}`);
  if (!row) {
    row = make("details", { class: "cell", id: `cell-${cell.id}` }, make("summary", {}), make("div", {}));
    row.ontoggle = () => fillCell(row);
  }
  if (JSON.stringify(row.cell) === JSON.stringify(cell)) return row;
  row.cell = cell;
  const kind = { success: "good", running: "" }[cell.status] ?? "bad";
  row.firstChild.replaceChildren(...[
    badge(kind, cell.status),
    make("code", {}, cell.label || cell.preview.trim().replaceAll("\n", " \u21B5 ")),
    cell.calls_written && badge("warn", `${cell.calls_written} written`),
    cell.calls_refused && badge("bad", `${cell.calls_refused} refused`),
    facts(`${cell.tool_calls_made} sent`, cell.folder.split("/").pop(), cell.session, dateAndTime(cell.started_at)),
  ].filter(Boolean));
  fillCell(row);
  return row;
}

// Fetches the cells that are older than `before`, or else the newest, and puts each in its place.
// Returns the reply, or null if the filters have changed meanwhile.
async function loadCells(before, limit = PAGE_SIZE) {
  const query = currentQuery();
  const reply = await api(`cells?${query}&limit=${limit}&before=${before ?? ""}`);
  if (query !== currentQuery()) return null;
  if (query !== shownQuery) {
    if (before) return null;
    shownQuery = query;
    // A row that fits the new filters too stays open, and shows the calls that match them.
    for (const row of cellList.children) row.cell = null;
    cellList.replaceChildren(...reply.cells.map(cellRow));
  }
  let previous = before ? byId(`cell-${before}`) : null;
  for (const row of reply.cells.map(cellRow)) {
    if (!row.isConnected) previous ? previous.after(row) : cellList.prepend(row);
    previous = row;
  }
  if (previous === cellList.lastChild) byId("more").hidden = !reply.has_more;
  byId("no-cells").hidden = cellList.children.length > 0;
  return reply;
}

// Loads cells, from the newest on, until they reach back to the cell `oldest`.
async function loadBackTo(oldest, limit) {
  const loaded = new Set();
  for (let before = null; ;) {
    const reply = await loadCells(before, limit);
    for (const cell of reply?.cells ?? []) loaded.add(cell.id);
    if (!reply?.has_more || !oldest || loaded.has(oldest.id) || reply.cells.at(-1).started_at < oldest.started_at) return loaded;
    before = reply.cells.at(-1).id;
  }
}

async function refreshCells() {
  const loaded = await loadBackTo(shownQuery === currentQuery() && cellList.firstChild?.cell);
  for (const { cell } of [...cellList.children]) {
    if (cell.status === "running" && !loaded.has(cell.id)) (await api(`cells?id=${cell.id}`)).cells.forEach(cellRow);
  }
}

async function loadChoices() {
  for (const [key, values] of Object.entries(await api("choices"))) {
    const list = byId(`${key}-choices`);
    const listed = new Set([...list.options].map((option) => option.value));
    for (const [value, text] of values) if (!listed.has(value)) list.append(new Option(text, value));
  }
}

const reportingFailure = (work) => work.then(() => report("history", ""), (error) => report("history", error.message));

function savePlace() {
  const rows = [...cellList.children];
  const anchor = scrollY > 0 && rows.find((row) => row.getBoundingClientRect().bottom > 0);
  sessionStorage.setItem("place", JSON.stringify({
    filters: [...new FormData(filterForm)],
    oldest: rows.at(-1)?.cell,
    count: rows.length,
    open: rows.filter((row) => row.open).map((row) => row.id),
    anchor: anchor && { id: anchor.id, top: anchor.getBoundingClientRect().top },
  }));
}

async function restorePlace() {
  const place = JSON.parse(sessionStorage.getItem("place"));
  await loadChoices();
  if (!place) return;
  for (const [name, value] of place.filters) filterForm.elements[name].value = value;
  await loadBackTo(place.oldest, Math.min(Math.max(place.count, PAGE_SIZE), RESTORED_AT_A_TIME));
  await Promise.all(place.open.map(byId).filter(Boolean).map((row) => fillCell(Object.assign(row, { open: true }))));
  const anchor = place.anchor && byId(place.anchor.id);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - place.anchor.top);
}

filterForm.onsubmit = (event) => event.preventDefault();
filterForm.oninput = () => {
  clearTimeout(filterForm.typing);
  filterForm.typing = setTimeout(() => reportingFailure(refreshCells()), 150);
};
filterForm.addEventListener("focusin", ({ target }) => byId(`${target.name}-choices`) && reportingFailure(loadChoices()));
byId("more").onclick = () => reportingFailure(loadCells(cellList.lastChild.cell.id));
