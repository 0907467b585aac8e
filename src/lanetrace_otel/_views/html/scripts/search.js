// Case-insensitive text search. The conversation matches on its own text; other views also match on span data.

const searchField = document.querySelector(".search input");
const matchCounter = document.querySelector(".search output");
const MAX_HIGHLIGHT_COUNT = 2000;

let searchPattern = null;
let matchingItems = [];

function updateSearch() {
  for (const item of matchingItems) item.classList.remove("match");
  const query = searchField.value.trim();
  searchPattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu") : null;
  matchingItems = searchPattern ? findMatchingItems() : [];
  for (const item of matchingItems) item.classList.add("match");
  currentView.classList.toggle("searching", searchPattern !== null);
  updateMatchCounter();
  highlightMatches();
}

function findMatchingItems() {
  const isMatch = (text) => text.search(searchPattern) >= 0;
  // Each model call's input repeats the earlier messages, which would make every later entry match.
  if (currentView.id === "conversation") return listItems().filter((item) => isMatch(item.textContent));
  const stringMatches = strings.map(isMatch);
  const spanMatches = spans.map((span) => isMatch(span.id) || listSearchableStrings(span).some((index) => stringMatches[index]));
  return listItems().filter((item) => spanMatches[item.dataset.span] || isMatch(item.textContent));
}

function updateMatchCounter() {
  const position = matchingItems.indexOf(selectedItem) + 1;
  const count = matchingItems.length;
  const total = count === 1 ? "1 match" : `${count || "No"} matches`;
  matchCounter.value = !searchPattern ? "" : position ? `${position} of ${count}` : total;
}

// Selects the next match for a `step` of 1, and the previous one for -1, wrapping at the ends.
function moveToMatch(step) {
  if (!matchingItems.length) return;
  const index = matchingItems.indexOf(selectedItem);
  const item = matchingItems.at(index < 0 ? Math.min(step, 0) : (index + step) % matchingItems.length);
  selectItem(item, wideScreen.matches); // on a narrow screen the panel would cover the match
  updateMatchCounter();
}

function highlightMatches() {
  const highlight = new Highlight();
  for (const root of searchPattern ? [panel, selectedItem ?? panel, ...matchingItems] : []) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (highlight.size < MAX_HIGHLIGHT_COUNT && walker.nextNode()) {
      const node = walker.currentNode;
      for (const match of [...node.data.matchAll(searchPattern)].slice(0, MAX_HIGHLIGHT_COUNT)) {
        const endOffset = match.index + match[0].length;
        highlight.add(new StaticRange({ startContainer: node, startOffset: match.index, endContainer: node, endOffset }));
      }
    }
  }
  CSS.highlights.set("search", highlight);
}
