// The server draws every page. This keeps it current, in place, and posts forms without leaving it.

const POLL_MS = 1000;
const SETTLE_MS = 800;

const live = document.getElementById("live");
const offline = document.getElementById("offline");
const outcome = document.getElementById("outcome");
const unlocking = new WeakMap();
let version = "";
let updates = Promise.resolve();
let fading;

const typedIn = (node) => [...(node.querySelectorAll?.("textarea") ?? [])].some((field) => field.value.trim());
const keyOf = (node) => node.getAttribute?.("id") ?? "";

// Only what differs is touched, so that text, caret, selection, scrolling and open folds all stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const keys = new Set([...fresh.childNodes].map(keyOf));
  for (const child of [...old.children]) if (keyOf(child) && !keys.has(keyOf(child))) drop(child);
  const spare = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((child) => {
    const at = spare.findIndex((other) => keyOf(other) === keyOf(child) && other.nodeName === child.nodeName);
    return [at < 0 ? null : spare.splice(at, 1)[0], child];
  });
  spare.forEach(drop);
  arrange(old, pairs.map(([kept, child]) => kept ?? child));
  for (const [kept, child] of pairs) if (kept) patch(kept, child);
}

// Moving an element takes its focus away, so the others are placed around the one that has it.
function arrange(parent, children) {
  let previous = null;
  for (const child of children) {
    const next = previous ? previous.nextSibling : parent.firstChild;
    if (child !== next && !child.contains(document.activeElement)) parent.insertBefore(child, next);
    previous = child;
  }
}

function drop(node) {
  if (typedIn(node)) node.classList.add("stale");
  else node.remove();
}

// A button that has just moved, or whose memo has just changed, must not take a click that was meant for another.
function describe(button) {
  const place = Math.round(button.getBoundingClientRect().top + scrollY);
  return JSON.stringify([place, button.form.action, [...new FormData(button.form)]]);
}

function lock(button, ms) {
  button.disabled = true;
  clearTimeout(unlocking.get(button));
  if (ms) unlocking.set(button, setTimeout(() => (button.disabled = false), ms));
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const buttons = () => [...live.querySelectorAll(".memo button")];
  const before = new Map(buttons().map((button) => [button, describe(button)]));
  document.title = page.title;
  patch(live, page.getElementById("live"));
  for (const button of buttons().filter((each) => before.get(each) !== describe(each))) lock(button, SETTLE_MS);
}

async function update() {
  let problem = "";
  try {
    const response = await fetch(location.href, { headers: { "If-None-Match": version } });
    const text = await response.text();
    if (response.ok) {
      version = response.headers.get("ETag");
      show(text);
    } else if (response.status !== 304 && !document.getElementById("problem")) {
      problem = new DOMParser().parseFromString(text, "text/html").getElementById("problem")?.textContent ?? text;
    }
  } catch {
    problem = "The console does not answer.";
  }
  offline.textContent = problem && `This page is out of date. ${problem}`;
  offline.hidden = !problem;
}

// One after another, so that an older page never replaces a newer one.
const refresh = () => (updates = updates.then(update));

function tell(text, good) {
  outcome.textContent = text;
  outcome.className = good ? "" : "bad";
  outcome.hidden = false;
  clearTimeout(fading);
  if (good) fading = setTimeout(() => (outcome.hidden = true), 6000);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  lock(button);
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(button.getAttribute("formaction") ?? form.action, { method: "POST", body });
    tell(await response.text(), response.ok);
    if (response.ok) form.reset();
  } catch {
    tell("The console did not answer. Look at the log before you try again.", false);
  }
  await refresh();
  lock(button, SETTLE_MS);
});

outcome.addEventListener("click", () => (outcome.hidden = true));
document.addEventListener("visibilitychange", refresh);

for (;;) {
  await new Promise((resume) => setTimeout(resume, document.hidden ? 10 * POLL_MS : POLL_MS));
  await refresh();
}
