// Progressive enhancement: every page works without this script.

const SUGGESTION_DEBOUNCE_MS = 300;

/** Rewrites each `<time>` under `root` in the browser's time zone. @param {ParentNode} root */
function localizeTimes(root) {
  const format = new Intl.DateTimeFormat(undefined, {
    month: "short",
    day: "numeric",
    hour: "numeric",
    minute: "2-digit",
  });
  for (const time of root.querySelectorAll("time")) {
    time.title = time.dateTime;
    time.textContent = format.format(new Date(time.dateTime));
  }
}

/** Incremented on each edit, so that a stale response never replaces newer input. */
let editCount = 0;

/**
 * Has the server render the editor again after an input that other inputs depend on has changed.
 * @param {HTMLFormElement} form
 * @param {string} changedPath
 */
async function refreshEditor(form, changedPath) {
  const editCountAtRequest = ++editCount;
  const body = new URLSearchParams({ _changed: changedPath });
  new FormData(form).forEach((value, name) => body.append(name, String(value)));
  const response = await fetch(form.action, { method: "POST", body });
  const newForm = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("editor");
  // Replacing a button while it is pressed would lose the click.
  const isPressed = form.querySelector("button:active, a:active, input:active");
  if (!newForm || editCountAtRequest !== editCount || isPressed) return;
  const focusedId = document.activeElement?.id ?? "";
  localizeTimes(newForm);
  form.replaceWith(newForm);
  document.getElementById(focusedId)?.focus();
}

/** Fills the `<datalist>` of `input` with completions of its last value. @param {EventTarget | null} input */
async function loadSuggestions(input) {
  if (!(input instanceof HTMLInputElement) || !input.dataset.suggest) return;
  const requestedValue = input.value;
  const prefix = requestedValue.slice(0, requestedValue.lastIndexOf(",") + 1);
  const query = requestedValue.slice(prefix.length).trim();
  const response = await fetch(input.dataset.suggest + encodeURIComponent(query));
  /** @type {string[]} */
  const names = response.ok && !response.redirected ? await response.json() : [];
  if (input.value !== requestedValue) return;
  input.list?.replaceChildren(...names.map((name) => new Option("", prefix + name)));
}

let debounceTimer = 0;
document.addEventListener("focusin", ({ target }) => void loadSuggestions(target));
document.addEventListener("input", ({ target }) => {
  editCount++;
  clearTimeout(debounceTimer);
  debounceTimer = window.setTimeout(() => void loadSuggestions(target), SUGGESTION_DEBOUNCE_MS);
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof Element) || !target.matches("[data-refresh]")) return;
  const form = target.closest("form");
  if (form) void refreshEditor(form, target.id);
});

document.addEventListener("submit", (event) => {
  const confirmation = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (confirmation && !confirm(confirmation)) event.preventDefault();
});

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  if (event.target.matches(".menu")) event.target.ariaExpanded = String(event.target.ariaExpanded !== "true");
  if (event.target.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

document.addEventListener("keydown", (event) => {
  const searchInput = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key === "/" && searchInput instanceof HTMLElement && !isTyping) {
    event.preventDefault();
    searchInput.focus();
  }
});

localizeTimes(document);
const firstInvalidInput = document.querySelector("[aria-invalid]");
if (firstInvalidInput instanceof HTMLElement) firstInvalidInput.focus();
