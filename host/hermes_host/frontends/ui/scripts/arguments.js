// Draws what a request would send. `tools/approvals/layout.py` describes the data.

const MAX_COLUMNS = 6;
const FOLDED_LINES = 12;
const FOLDED_CHARACTERS = 1000;

// Long text shows its start, above a button that says how much is left and unfolds it.
function folded(text, draw) {
  const lines = text.split("\n");
  const start = lines.slice(0, FOLDED_LINES).join("\n").slice(0, FOLDED_CHARACTERS);
  if (start.length + 200 >= text.length && lines.length <= 2 * FOLDED_LINES) return draw(text);
  const size = lines.length > 1 ? plural(lines.length, "line") : plural(text.length, "character");
  const whole = make("div", {}, draw(`${start}\u2026`), plainButton(`Show all ${size}`, () => whole.replaceChildren(draw(text))));
  return whole;
}

function fieldValue({ value, kind }) {
  return folded(value, (text) => (kind === "text" ? make("pre", { class: "text", tabindex: 0 }, text) : make("span", { class: kind }, text)));
}

function marked(field, unusual) {
  return unusual.includes(field.name) ? make("mark", {}, fieldValue(field)) : fieldValue(field);
}

function fieldList(fields, unusual = []) {
  const list = make("dl", {});
  const pair = (field) => [make("dt", {}, field.name), make("dd", {}, marked(field, unusual))];
  return fields.length > 0 && make("div", {}, list, drawInParts(list, fields, "argument", pair));
}

// With few names there is a column for each, and the usual values stand in their rows.
function differences({ rows, usual }, names) {
  const calls = (row) => make("div", { class: "calls" },
    folded(row.calls, (text) => text), row.count > 1 && facts(plural(row.count, "call")), row.unusual.length > 0 && badge("warn", "stands out"));
  if (names.length > MAX_COLUMNS) {
    return table("What differs", ["Call", "Arguments"], rows, (row) => [calls(row), fieldList(row.fields, row.unusual) || "as above"]);
  }
  const named = (fields, name) => fields.find((field) => field.name === name);
  const value = (row, name) => marked(named(row.fields, name) ?? named(usual, name) ?? { name, value: "(not given)", kind: "absent" }, row.unusual);
  return table("What differs", ["Call", ...names], rows, (row) => [calls(row), ...names.map((name) => value(row, name))]);
}

function diffBlock(diff) {
  const kinds = { "+": "good", "-": "bad" };
  const lines = make("pre", { tabindex: 0 });
  for (const line of diff.split("\n")) lines.append(make("span", { class: kinds[line[0]] ?? "" }, `${line}\n`));
  return lines;
}

function drawLayout(layout) {
  const { count, shared, usual, rows, diff } = layout;
  const names = [...new Set([...rows.flatMap((row) => row.fields), ...usual].map((field) => field.name))];
  return [
    ...titled(count > 1 ? "In every call" : "Arguments", fieldList(shared)),
    ...titled("In every call, unless its row says otherwise", names.length > MAX_COLUMNS && fieldList(usual)),
    ...titled("What differs", rows.length > 0 && differences(layout, names)),
    ...titled("The change", diff && folded(diff, diffBlock)),
    !shared.length && !rows.length && facts("No arguments."),
  ];
}
