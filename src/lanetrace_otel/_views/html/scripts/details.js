// The detail panel. Span text enters the document only through `textContent` and `append`, never as markup.

// Every text in `spans` is an index into `strings`; details.py describes the layout.
const { strings, spans } = JSON.parse(document.getElementById("span-data").textContent);
const panel = document.getElementById("details");

// A string, which may be unterminated, with its colon if it is a key; an empty container; punctuation; or a literal.
const JSON_TOKEN = /("[^"\\]*(?:\\[^][^"\\]*)*["\\]?)(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"][^{}[\],"]*/g;
const MAX_FORMATTED_JSON_LENGTH = 200_000;

function cloneTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function isFormattableJson(text, isTruncated) {
  if (text.length > MAX_FORMATTED_JSON_LENGTH || !/^\s*[{[]/.test(text)) return false;
  if (isTruncated && /^[[\s]*[{[]\s*"/.test(text)) return true;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// Escapes of ASCII characters stay, because those characters are invisible or part of the syntax.
function decodeUnicodeEscapes(text) {
  return text.replace(/\\\\|\\u(?!00[0-7])([0-9a-f]{4})/gi, (escape, code) =>
    code ? String.fromCharCode(parseInt(code, 16)) : escape,
  );
}

// Formats token by token, because parsing and serializing would round large integers and drop repeated keys.
function appendFormattedJson(target, json) {
  let depth = 0;
  let line;
  const startLine = () => {
    line = target.appendChild(createElement("div"));
    line.style.setProperty("--depth", depth);
  };
  startLine();
  for (const [token, quoted, colon] of json.matchAll(JSON_TOKEN)) {
    if (token === "}" || token === "]") {
      depth -= 1;
      startLine();
    }
    if (/^[{}[\],]/.test(token)) {
      line.append(token);
    } else {
      const value = createElement("bdi", quoted ? decodeUnicodeEscapes(quoted) : token.trimEnd());
      value.className = colon ? "json-key" : quoted ? "json-string" : "json-literal";
      line.append(value, colon ? ": " : "");
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "{" || token === "[" || token === ",") startLine();
  }
}

function buildBlock([labelIndex, textIndex, style, isTruncated]) {
  const text = strings[textIndex];
  const block = cloneTemplate("block-template");
  block.querySelector(".label").textContent = strings[labelIndex];
  block.querySelector(".label").hidden = !strings[labelIndex];
  block.querySelector(".badge").hidden = !isTruncated;
  block.querySelector("button").onclick = (event) => copyText(event.currentTarget, text);
  if (isFormattableJson(text, isTruncated)) {
    block.classList.add("json");
    appendFormattedJson(block.querySelector("pre"), text);
  } else {
    block.classList.add(style);
    block.querySelector("pre").textContent = text;
  }
  return block;
}

function buildSection(title, children) {
  const section = cloneTemplate("section-template");
  section.querySelector("summary").textContent = title;
  section.append(...children);
  return section;
}

// `stringIndexes` alternates between names and values.
function buildDefinitionList(className, stringIndexes) {
  const list = createElement("dl");
  list.className = className;
  for (let index = 0; index < stringIndexes.length; index += 2) {
    const term = createElement("dt", strings[stringIndexes[index]]);
    const definition = createElement("dd", strings[stringIndexes[index + 1]]);
    term.className = "label";
    definition.className = "text";
    list.append(createElement("div", term, definition));
  }
  return list;
}

function showDetails(spanIndex) {
  const span = spans[spanIndex];
  panel.querySelector(".avatar").className = `icon avatar icon-${span.icon} ${span.color}`;
  panel.querySelector("h2").textContent = strings[span.name];
  panel.querySelector("code").textContent = span.id;
  const body = panel.querySelector(".details-body");
  body.replaceChildren(
    buildDefinitionList("facts", span.facts),
    ...span.sections.map(([title, blocks]) => buildSection(title, blocks.map(buildBlock))),
    buildSection("Attributes", [buildDefinitionList("attributes", span.attributes)]),
  );
  panel.hidden = false;
  body.scrollTop = 0;
}

// Returns the string indexes of a span's own data, without the panel's labels.
function listSearchableStrings(span) {
  const blockTexts = span.sections.flatMap(([, blocks]) => blocks.map(([, text]) => text));
  return [span.name, ...blockTexts, ...span.attributes.filter((_, index) => index % 2)];
}

// `navigator.clipboard` is unavailable in a sandboxed frame and over plain HTTP; the copy command works in both.
function copyText(button, text) {
  const writeText = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", writeText);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", writeText);
  button.classList.toggle("copied", isCopied);
  setTimeout(() => button.classList.remove("copied"), 1200);
}
