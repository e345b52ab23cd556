"use strict";
// What all parts of the page use. `app.py` joins the scripts of this folder into one.
// Text from cells and servers enters the page only as text nodes, through `make`.

const ITEMS_AT_A_TIME = 200;
const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const notices = new Map();

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const badge = (kind, text) => make("span", { class: `badge ${kind}` }, text);
const titled = (title, content) => (content ? [make("h4", {}, title), content] : []);
const block = (text) => text && make("pre", { tabindex: 0 }, text);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const dateAndTime = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "short" });

function facts(...parts) {
  return make("p", { class: "facts" }, ...parts.map((part) => part && make("span", {}, part)));
}

function plainButton(text, onclick) {
  return Object.assign(make("button", { type: "button", class: "plain" }, text), { onclick });
}

// Draws the first items into `parent`, and returns a button that draws more, or null.
function drawInParts(parent, items, noun, draw) {
  let drawn = 0;
  const more = plainButton("", drawNext);
  function drawNext() {
    parent.append(...items.slice(drawn, (drawn += ITEMS_AT_A_TIME)).flatMap(draw));
    more.hidden = drawn >= items.length;
    more.textContent = `Show more (${plural(items.length - drawn, noun)} not shown)`;
  }
  drawNext();
  return more.hidden ? null : more;
}

function table(label, heading, items, cellsOf) {
  const body = make("tbody", {});
  const cell = (content) => make("td", { class: (content.textContent ?? content).length <= 24 ? "short" : "" }, content);
  const more = drawInParts(body, items, "row", (item) => make("tr", {}, ...cellsOf(item).map(cell)));
  const head = make("tr", {}, ...heading.map((each) => make("th", { scope: "col" }, each)));
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": label };
  return make("div", {}, make("div", region, make("table", {}, make("thead", {}, head), body)), more);
}

// Throws an Error whose `status` is that of the reply, or undefined if there was none.
async function api(path, { method = "GET", body, seconds = 15 } = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  const signal = AbortSignal.timeout(seconds * 1000);
  let response, reply;
  try {
    response = await fetch(`/api/${path}`, { method, headers, signal, cache: "no-store", body: body && JSON.stringify(body) });
    reply = await response.json();
  } catch {
    throw new Error(signal.aborted
      ? "hermes-kernel ui does not reply, so this page is out of date. It may be suspended."
      : "hermes-kernel ui has ended, so this page is out of date. Run it again.");
  }
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

// Shows one notice for each topic, or with no text removes it. Notices float, so they move nothing.
function report(topic, text) {
  notices.set(topic, text);
  const shown = [...new Set(notices.values())].filter(Boolean).join("\n");
  if (byId("trouble").textContent !== shown) Object.assign(byId("trouble"), { textContent: shown, hidden: !shown });
}

function reportBriefly(text) {
  report("latest", text);
  clearTimeout(reportBriefly.timer);
  reportBriefly.timer = setTimeout(report, 8000, "latest", "");
}
