"use strict";

// What needs a script stays hidden without one.
document.documentElement.classList.add("scripted");

// On a phone, the filters would fill the first screen.
if (matchMedia("(max-width: 40rem)").matches) document.querySelector(".folding")?.removeAttribute("open");

// A name that was typed into one form is offered in the next.
document.addEventListener("submit", ({ target }) => {
  if (target.elements.by?.value) localStorage.setItem("name", target.elements.by.value);
});
for (const field of document.querySelectorAll("input[name=by]")) field.value ||= localStorage.getItem("name") ?? "";

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const outcome = (await copy(target.nextElementSibling)) ? "Copied" : "Selected";
  target.textContent = document.getElementById("announcer").textContent = outcome;
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    // Over plain HTTP there is no clipboard API.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

// A saved report has no server to filter for it.
const reportFilter = document.getElementById("report-filter");
reportFilter?.addEventListener("submit", (event) => event.preventDefault());
reportFilter?.addEventListener("input", () => {
  const wanted = [...new FormData(reportFilter)].filter(([, value]) => value.trim());
  for (const item of document.querySelectorAll("[data-subject]")) {
    item.hidden = !wanted.every(([name, value]) => matches(item.dataset, name, value.trim()));
  }
  const shown = document.querySelectorAll(".row:not([hidden])");
  const open = [...shown].filter((row) => row.dataset.status === "open");
  document.querySelector(".counts").textContent = `${shown.length} found, ${open.length} open`;
  document.getElementById("no-match").hidden = shown.length > 0;
});

function matches(incident, name, value) {
  if (name !== "subject" && name !== "caller") return incident[name] === value;
  const [text, wanted] = [incident[name].toLowerCase(), value.toLowerCase()];
  const arn = wanted.match(/^arn:[^:]*:[^:]*:[^:]*:(\d*):(?:assumed-role\/([^/]+)|.*?([^/:]+)$)/);
  if (!arn) return text.includes(wanted);
  const inAccount = name === "caller" || !arn[1] || arn[1] === incident.account;
  return inAccount && text.split(" ").some((word) => word.split(/[/:]/).pop() === (arn[2] ?? arn[3]));
}

// A served page fetches itself again, and takes over what has changed.
const REFRESH_MS = 5000;
const TIMEOUT_MS = 15000;
const live = document.querySelector("main[data-live]");
let nextRefresh = null;

if (live) {
  nextRefresh = setTimeout(refresh, REFRESH_MS);
  document.addEventListener("visibilitychange", () => nextRefresh && refresh());
}

async function refresh() {
  clearTimeout(nextRefresh);
  nextRefresh = null;
  const began = performance.now();
  if (!document.hidden) showTrouble(await update());
  // A page that is slow to make is asked for less often.
  const pause = Math.min(Math.max(REFRESH_MS, 5 * (performance.now() - began)), 6 * REFRESH_MS);
  nextRefresh = setTimeout(refresh, pause);
}

// Returns why the page could not be updated, or null.
async function update() {
  let response, fresh;
  try {
    response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return "the service does not answer";
  }
  if (response.status === 401 || response.type === "opaqueredirect") return "you are signed out, so reload it";
  const main = fresh.querySelector("main[data-live]");
  if (!main) return `the service answers with HTTP ${response.status}`;
  document.title = fresh.title;
  morph(document.getElementById("as-of"), fresh.getElementById("as-of"));
  morph(live, main);
  return null;
}

function showTrouble(trouble) {
  const [banner, asOf] = ["stale", "as-of"].map((id) => document.getElementById(id));
  const text = trouble ? `This page is not being updated: ${trouble}. It shows the state as of ${asOf.textContent}.` : "";
  if (banner.textContent !== text) banner.textContent = text;
}

// Makes a node like another in place, which keeps focus, selection, typed text and open details.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  // An open form must go on meaning what it meant when it was opened.
  if (node.isEqualNode(fresh) || node.matches("button.copy, [data-frozen-while-open][open]")) return;
  for (const { name } of [...node.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...node.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = node.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    // An element with an id is looked for further on; any other node must be the next.
    const found = wanted.id ? document.getElementById(wanted.id) : next;
    if (found?.parentNode === node && found.nodeName === wanted.nodeName && found.id === wanted.id) {
      while (next !== found) next = removed(next);
      morph(found, wanted);
      next = found.nextSibling;
    } else {
      node.insertBefore(wanted, next);
    }
  }
  while (next) next = removed(next);
}

// Removes a node, and returns the one after it.
function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
