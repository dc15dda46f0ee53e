// The server renders and escapes all HTML. This loads parts of it, and adds keys and confirmations.

const POLL_MS = 1000;
const UNREACHABLE = "The viewer does not answer. Start casstore ui again, and open its new address.";

// Gives { ok, html }. If it failed, the HTML says why.
async function request(url, options) {
  try {
    const response = await fetch(url, options);
    if (response.status !== 403) return { ok: response.ok, html: await response.text() };
  } catch {
    // The server has stopped, which needs the same advice as a new server's refusal.
  }
  return { ok: false, html: `<p class="notice bad">${UNREACHABLE}</p>` };
}

// Parts that load on their own

const started = new WeakSet();

// The history keeps what the browser does not restore: the open nodes, and a list's place.
const remember = (state) => history.replaceState({ ...history.state, ...state }, "");
const openNodes = new Set(history.state?.openNodes);

async function load(holder) {
  if (started.has(holder)) return;
  started.add(holder);
  const { ok, html } = await request(holder.dataset.load);
  const place = holder.matches("details") ? holder.lastElementChild : holder;
  keepingScroll(() => (place.innerHTML = html));
  if (!ok) started.delete(holder); // opening it again tries again
  reopen(place);
}

function reopen(place) {
  for (const node of place.querySelectorAll("details[data-load]")) {
    node.open ||= openNodes.has(node.dataset.load);
  }
}

document.addEventListener("toggle", ({ target }) => {
  if (!target.dataset.load) return;
  openNodes[target.open ? "add" : "delete"](target.dataset.load);
  remember({ openNodes: [...openNodes] });
  if (target.open) load(target);
}, true);
reopen(document);
document.querySelectorAll("div[data-load], details[data-load][open]").forEach(load);

// The timeline

const timeline = () => document.querySelector(".timeline");

function showPlace() {
  const list = timeline();
  if (!list) return;
  const row = document.getElementById(history.state?.row ?? location.hash.slice(1));
  if (row) {
    list.scrollTop = row.offsetTop - list.clientHeight / 2;
    row.focus({ preventScroll: true });
  } else if ("atEnd" in list.dataset) {
    list.scrollTop = list.scrollHeight;
  }
}

document.addEventListener("click", ({ target }) => {
  const row = target.closest(".timeline a.row");
  if (row) remember({ row: row.id });
});

const isAtEnd = (list) => !list || list.scrollTop + list.clientHeight >= list.scrollHeight - 8;

// A list that showed its end still does after `change` has resized or replaced it.
function keepingScroll(change) {
  const wasAtEnd = isAtEnd(timeline());
  change();
  if (wasAtEnd) timeline()?.scrollTo(0, timeline().scrollHeight);
}

// A section is left alone while the user types in it, or reads its earlier rows.
function isDue(section, version) {
  const isInUse = section.querySelector("input:focus") || !isAtEnd(section.querySelector(".timeline"));
  return section.dataset.version !== version && !isInUse;
}

function update(html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  const focused = document.activeElement.id;
  const failureWasOpen = document.getElementById("failure")?.open;
  for (const section of [...fresh.content.children]) {
    const shown = document.getElementById(section.id);
    if (isDue(shown, section.dataset.version)) shown.replaceWith(section);
  }
  if (failureWasOpen) document.getElementById("failure")?.setAttribute("open", "");
  document.getElementById(focused)?.focus({ preventScroll: true });
}

// The strip reads the whole run, so it then rests for ten times as long as that took.
const strip = { version: document.getElementById("standing")?.dataset.version, restsUntil: 0 };

async function updateStrip(version) {
  const start = Date.now();
  if (version === strip.version || start < strip.restsUntil) return;
  Object.assign(strip, { version, restsUntil: Infinity });
  const holder = document.querySelector("main > div[data-load]");
  started.delete(holder);
  await load(holder);
  strip.restsUntil = Date.now() + 10 * (Date.now() - start);
}

async function follow(box) {
  const problems = document.getElementById("following");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!box.checked || document.hidden) continue;
    let reply = await request(box.dataset.version);
    const version = reply.html;
    if (reply.ok) updateStrip(version);
    const sections = [...document.querySelectorAll("section[data-version]")];
    if (reply.ok && sections.some((section) => isDue(section, version))) {
      reply = await request(box.dataset.update);
      if (reply.ok) keepingScroll(() => update(reply.html));
    }
    problems.innerHTML = reply.ok ? "" : reply.html;
    box.checked &&= reply.ok;
  }
}

showPlace();
document.querySelectorAll("#follow").forEach(follow);

// Keys

function move(step) {
  const items = [...document.querySelectorAll("a.row, .tree summary")].filter(isShown);
  const at = items.indexOf(document.activeElement);
  const next = at >= 0 ? items[at + step] : items.filter(isInView).at(step > 0 ? 0 : -1) ?? items[0];
  next?.focus();
}

const isShown = (element) => element.checkVisibility();

function isInView(element) {
  const { left, top, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(left + 4, top + height / 2));
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  // AltGr, which types brackets on many keyboards, may come as Ctrl and Alt.
  if (event.metaKey || event.ctrlKey !== event.altKey || target.closest("dialog")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  const arrows = target.matches("a.row, summary") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  const step = { j: 1, k: -1, ...arrows }[key];
  const control = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
  if (step) move(step);
  else if (control?.matches("[type=search]")) control.select();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

// Forms

for (const select of document.querySelectorAll(".filters select")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}

// After the back button, the browser would show the filters of the page that was left.
addEventListener("pageshow", () => document.querySelectorAll(".filters").forEach((f) => f.reset()));

function describe(form, { verdict, format, value, name }) {
  const said = form.querySelector("[name=verdict]:checked")?.parentElement.textContent.trim();
  const given = format === "text" ? JSON.stringify(value) : value;
  return [said, verdict === "not-applied" ? "" : given ?? name].filter(Boolean).join("\n\n");
}

for (const form of document.querySelectorAll("form.action")) {
  const dialog = form.querySelector("dialog");
  const fields = () => Object.fromEntries(new FormData(form));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.querySelector(".echo").textContent = describe(form, fields());
    dialog.showModal();
  });
  dialog.querySelector("[value=cancel]").addEventListener("click", () => dialog.close());
  dialog.querySelector("[value=confirm]").addEventListener("click", async ({ target }) => {
    target.disabled = true;
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify(fields());
    const { ok, html } = await request(location.href, { method: "POST", headers, body });
    target.disabled = false;
    dialog.close();
    if (ok) location.replace(html);
    else form.querySelector(".problems").innerHTML = html;
  });
}
