// Views, selection, collapsing, and the URL fragment. An "item" is an element that stands for one span in a view.

const tabs = [...document.querySelectorAll(".tab")];
// A notebook frame has the URL about:srcdoc, which cannot be linked to.
const hasOwnUrl = location.protocol !== "about:";
const wideScreen = matchMedia("(min-width: 1000px)");

// The only markup that the script parses is that of the deferred views, which the templates have escaped.
const viewPolicy = globalThis.trustedTypes?.createPolicy("deferred-view", { createHTML: (markup) => markup });

let currentView = document.querySelector(".view");
let selectedItem = null;
let selectedSpanIndex = null;

function listItems() {
  return [...currentView.querySelectorAll(".item")];
}

// Returns the item of a span in the current view, or that of its nearest ancestor that has one.
function findItem(spanIndex) {
  for (let index = spanIndex; index !== null; index = spans[index].parent) {
    const selector = `:is([data-span="${index}"], [data-handoff-span="${index}"])`;
    // A model call's system prompt and input messages refer to its span too.
    const item = currentView.querySelector(`${selector}:not(.message-entry)`) ?? currentView.querySelector(selector);
    if (item) return item;
  }
  return null;
}

function showView(id) {
  for (const tab of tabs) {
    const view = document.getElementById(tab.getAttribute("aria-controls"));
    view.hidden = view.id !== id;
    tab.setAttribute("aria-selected", !view.hidden);
  }
  currentView = document.getElementById(id);
  const markup = currentView.querySelector(":scope > script")?.textContent;
  if (markup) currentView.innerHTML = viewPolicy?.createHTML(markup) ?? markup;
  markItem(findItem(selectedSpanIndex));
  updateSearch();
  updateUrl();
}

function markItem(item) {
  selectedItem?.classList.remove("selected");
  selectedItem?.removeAttribute("tabindex");
  selectedItem = item;
  if (!item) return;
  item.classList.add("selected");
  item.tabIndex = -1;
  for (let group = item.closest(".children[hidden]"); group; group = item.closest(".children[hidden]")) {
    setExpanded(group.previousElementSibling, true);
  }
  item.scrollIntoView({ block: "nearest", container: hasOwnUrl ? "all" : "nearest" }); // never scroll the notebook
}

function selectSpan(spanIndex, item = findItem(spanIndex), opensDetails = true) {
  selectedSpanIndex = spanIndex;
  if (opensDetails) showDetails(spanIndex);
  markItem(item);
  highlightMatches();
  updateUrl();
}

function selectItem(item, opensDetails = true) {
  selectSpan(Number(item.dataset.span), item, opensDetails);
}

// Selects the next visible item for a `step` of 1, and the previous one for -1.
function moveSelection(step) {
  const items = listItems().filter((item) => !item.closest("[hidden]"));
  const item = items[Math.max(0, items.indexOf(selectedItem) + step)];
  if (!item) return;
  selectItem(item);
  item.focus({ preventScroll: true });
}

function setExpanded(item, isExpanded) {
  const toggle = item?.querySelector(".toggle");
  if (!toggle) return;
  toggle.setAttribute("aria-expanded", isExpanded);
  item.nextElementSibling.hidden = !isExpanded;
}

function updateUrl() {
  if (!hasOwnUrl) return;
  const parameters = new URLSearchParams({ view: currentView.id });
  if (selectedSpanIndex !== null) parameters.set("span", spans[selectedSpanIndex].id);
  history.replaceState(null, "", `#${parameters}`);
}

function applyFragment(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const spanIndex = spans.findIndex((span) => span.id === parameters.get("span"));
  if (tabs.some((tab) => tab.getAttribute("aria-controls") === parameters.get("view"))) {
    showView(parameters.get("view"));
  }
  if (spanIndex >= 0) selectSpan(spanIndex);
}
