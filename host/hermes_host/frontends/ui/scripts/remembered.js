// The remembered answers. A row stays in its place once it is forgotten, so that no other row moves.

const rules = new Map();

function ruleRow(rule) {
  const forget = guardedButton("Forget", "no", async () => {
    await api(`remembered/${encodeURIComponent(rule.id)}`, { method: "DELETE" }).catch((error) => reportBriefly(error.message));
    await loadRemembered();
  });
  const about = facts(`in ${rule.workspace}`, rule.identity && `for ${rule.identity}`, dateAndTime(rule.created_at * 1000), rule.id);
  const words = make("div", {}, make("code", {}, rule.tool), make("div", {}, folded(rule.words, (text) => text)), about);
  return make("div", { class: "rule" }, words, make("div", { class: "actions" }, forget, make("p", { class: "outcome" }, "Forgotten")));
}

async function loadRemembered() {
  try {
    const { remembered, warnings } = await api("remembered");
    for (const rule of remembered) {
      if (!rules.has(rule.id)) rules.set(rule.id, byId("rules").appendChild(ruleRow(rule)));
    }
    const stored = new Set(remembered.map((rule) => rule.id));
    for (const [id, row] of rules) {
      // The rules of a file that cannot be read are missing too, but return if it is restored.
      row.classList.toggle("over", !stored.has(id));
      row.querySelector(".outcome").textContent = warnings.length ? "Not in use" : "Forgotten";
    }
    byId("rule-count").textContent = stored.size;
    byId("no-rules").hidden = rules.size > 0;
    report("remembered", warnings.join("\n"));
  } catch (error) {
    report("remembered", error.message);
  }
}
