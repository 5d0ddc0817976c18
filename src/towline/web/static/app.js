// Every page works without this. It adds refreshing, long searches, keys, confirmations and the choices of theme and zone.
"use strict";

const REFRESH_MS = 2500;
const PATIENCE_MS = 10000;
const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Storage may be forbidden, and then choices last as long as the page.
function remembered(name, value) {
  try {
    if (value) localStorage.setItem(`towline.${name}`, value);
    return localStorage.getItem(`towline.${name}`);
  } catch {
    return value;
  }
}

root.classList.add("script");
root.dataset.theme = remembered("theme") ?? "";

// Changes `old` to look like `fresh`, keeping its nodes, and so the focus, the scrolling and whatever was typed.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const identity = (node) => `${node.nodeName} ${node.getAttribute?.("data-id") ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// Nothing moves while someone is choosing jobs, copying text or filling in a form.
function busy() {
  const choosing = one("main :checked[type=checkbox], main :popover-open, main select:focus, .send :focus");
  return document.hidden || choosing || !getSelection().isCollapsed;
}

let live = true;
let freshAt = new Date();

// Fetches a page and gives it to `use`. If that fails, the banner says so and the result is not true.
async function load(address, use) {
  const banner = one("#stale");
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(address, { headers: { "X-Towline-Live": "1" }, signal });
    if (response.redirected || response.status === 404) return location.reload();
    if (!response.ok) throw new Error(response.status === 503 ? "The store does not answer" : `Error ${response.status}`);
    use(new DOMParser().parseFromString(await response.text(), "text/html"));
    freshAt = new Date();
    return (banner.hidden = true);
  } catch (error) {
    const cause = error.name === "Error" ? error.message : "The server does not answer";
    banner.textContent = `${cause}. This page is from ${freshAt.toLocaleTimeString()}; still trying.`;
    banner.hidden = false;
  }
}

function refresh(page) {
  const focused = document.activeElement;
  if (!busy()) morph(one("main"), page.querySelector("main"));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
}

// One request searches for only a moment, so that no page is slow.
async function keepSearching() {
  const extend = (page) => {
    one(".jobs tbody").append(...page.querySelectorAll(".jobs tbody tr"));
    one("#rest").replaceWith(page.querySelector("#rest"));
  };
  while (one("[data-searching]") && all(".jobs tbody tr").length < one("#rest").dataset.size) {
    one("main").ariaBusy = true;
    if (!(await load(one("[rel=next]").href, extend))) await pause(REFRESH_MS);
  }
  one("main").ariaBusy = null;
}

async function keepFresh() {
  const button = one("#live");
  button.hidden = !one("main[data-live]");
  while (!button.hidden) {
    await pause(one("[data-soon]") ? 500 : REFRESH_MS);
    if (live && !busy()) await load(location.href, refresh);
  }
}

function step(by) {
  const rows = all("[data-row]");
  const current = document.activeElement.closest("tr, li")?.querySelector("[data-row]");
  rows[Math.max(rows.indexOf(current) + by, 0)]?.focus();
}

const keys = {
  j: () => step(1),
  k: () => step(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click(),
  "/": () => (one("#search") ? one("#search").select() : location.assign(`${one("[data-key='2']").href}#search`)),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !one("#live")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const control = all("[data-key]").find((each) => each.dataset.key === event.key);
  const action = control ? () => control.click() : keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = remembered("theme", dark ? "light" : "dark");
  } else if (target.closest("#zone")) {
    const zone = target.value === "UTC" ? Intl.DateTimeFormat().resolvedOptions().timeZone : "";
    document.cookie = `towline_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
    location.reload();
  } else if (target.closest("#live")) {
    live = !live;
    one("#live").ariaPressed = live;
    one("#live").textContent = live ? "Live" : "Paused";
  } else if (target.matches("#more")) {
    target.ariaExpanded = true;
  } else if (target.matches("[data-all]")) {
    for (const box of all("[type=checkbox][name=id]")) box.checked = target.checked;
  }
});

// The second click of a double one would send a form again, or press whatever the answer has put in its place.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("form button") && event.preventDefault());

addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (!event.target.matches(".filters")) return;
  event.preventDefault();
  const filters = new URLSearchParams();
  for (const { name, type, value, defaultValue } of event.target.querySelectorAll("input")) {
    const typed = value === defaultValue ? value : value.trim();
    const local = type === "datetime-local" && one("#zone").value !== "UTC"; // the server takes a bare time as UTC
    if (typed) filters.append(name, local ? new Date(typed).toISOString() : typed);
  }
  location.assign(event.target.action + (filters.size ? `?${filters}` : ""));
});

addEventListener("DOMContentLoaded", () => {
  if (!one("#live")) return;
  if (one("#refused")) history.replaceState(null, "", one("#refused").dataset.here);
  const [nav, current] = [one(".top nav"), one(".top [aria-current]")];
  if (current) nav.scrollLeft = current.offsetLeft - (nav.clientWidth - current.offsetWidth) / 2;
  if (location.hash === "#search") one("#search")?.focus();
  setTimeout(() => one("#notice")?.remove(), 8000);
  keepFresh();
  keepSearching();
});
