// Mouse and keyboard bindings, and the initial state.

const shortcutsDialog = document.getElementById("shortcuts");

function toggleTheme() {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
}

function closeDetails() {
  panel.hidden = true;
}

const BUTTON_ACTIONS = {
  "toggle-theme": toggleTheme,
  "show-shortcuts": () => shortcutsDialog.showModal(),
  "close-shortcuts": () => shortcutsDialog.close(),
  "close-details": closeDetails,
  "copy-link": (event) => {
    updateUrl();
    copyText(event.currentTarget, location.href);
  },
};
for (const [id, action] of Object.entries(BUTTON_ACTIONS)) document.getElementById(id).onclick = action;
for (const tab of tabs) tab.onclick = () => showView(tab.getAttribute("aria-controls"));

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const toggle = event.target.closest(".toggle");
  const item = event.target.closest(".item");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault(); // in a frame, a fragment resolves against the notebook's URL
    applyFragment(link.getAttribute("href"));
  } else if (toggle) {
    setExpanded(item, toggle.getAttribute("aria-expanded") === "false");
  } else if (item && !getSelection().toString()) {
    selectItem(item);
  }
});

const KEY_ACTIONS = {
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  ArrowLeft: () => setExpanded(selectedItem, false),
  ArrowRight: () => setExpanded(selectedItem, true),
  "/": () => searchField.select(),
  "?": () => shortcutsDialog.showModal(),
  t: toggleTheme,
  Escape: closeDetails,
  ...Object.fromEntries(tabs.map((tab, index) => [index + 1, () => tab.click()])),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || shortcutsDialog.open) return;
  if (event.target === searchField) {
    if (event.key === "Enter") moveToMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") {
      searchField.value = "";
      searchField.blur();
      updateSearch();
    }
    return;
  }
  const scrollsPanel = event.key.startsWith("Arrow") && panel.contains(event.target);
  const scrollsDiagram = currentView.id === "sequence" && ["ArrowLeft", "ArrowRight"].includes(event.key);
  if (!Object.hasOwn(KEY_ACTIONS, event.key) || scrollsPanel || scrollsDiagram) return;
  event.preventDefault();
  KEY_ACTIONS[event.key]();
});

searchField.addEventListener("input", updateSearch);
addEventListener("hashchange", () => applyFragment(location.hash));

document.getElementById("copy-link").hidden = !hasOwnUrl;
applyFragment(location.hash);
if (selectedSpanIndex === null && spans.length && wideScreen.matches) {
  selectedSpanIndex = 0;
  showDetails(0);
  if (currentView.id !== "conversation") markItem(findItem(0)); // the conversation opens at its start
}
