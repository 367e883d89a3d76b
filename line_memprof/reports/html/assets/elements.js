// Builds elements. A string only ever becomes a text node, so a program's source cannot become markup.

const byId = id => document.getElementById(id);
const present = children => children.flat(Infinity).filter(child => child || child === 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

// el("td.figure", {title: "..."}, child, ...), where the attributes may be left out.
function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return filled(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

const runsOf = text => data.texts[text] ? data.texts[text].split("\n") : [];

function code(text, { indented = false } = {}) {
  const runs = runsOf(text).map((run, at) => {
    const piece = at || indented ? run.slice(1) : run.slice(1).trimStart();
    return run[0] === "p" ? piece : el(`span.t-${run[0]}`, piece);
  });
  return el(indented ? "code" : "code.clip", runs);
}

// Messages put names between backquotes.
const prose = text => text.split(/`([^`]+)`/).map((piece, at) => at % 2 ? el("code.name", piece) : piece);

const plainText = text => data.texts[text].replace(/^.|\n./g, "").trim();
const shortLabel = place => `${place.file.baseName}:${place.lineno}`;
const longLabel = place => `${place.file.name}:${place.lineno} in ${place.name}`;

// A link within the page. A target is as for `addressOf`.
function anchor(description, target, ...children) {
  const onclick = event => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    navigate(target);
  };
  return el(description, { href: addressOf(target), onclick }, children);
}

// A link to a line's source, or a plain element where there is no line to go to.
const link = (line, device, ...children) => line ? anchor("a", targetOf(line, device), children) : el("span", children);
const placeLink = (place, device) => link(place.line, device, shortLabel(place));

// A row that acts as its link of class "main", wherever it is clicked. Its other links go their own ways.
function linkRow(description, ...children) {
  const row = el(description, children), main = row.querySelector(".main a");
  if (!main) return row;
  row.classList.add("clickable");
  row.onclick = event => {
    if (event.target.closest("a") || !getSelection().isCollapsed) return;
    main.focus({ preventScroll: true });
    main.click();
  };
  return row;
}

const width = (part, whole) => `width:${Math.min(100 * Math.abs(part) / (whole || 1), 100).toFixed(2)}%`;
const meter = (part, whole) => el("div.meter", part > 0 && el("i", { style: width(part, whole) }));

function figureCell(bytes, field, most) {
  if (!bytes) return el(`td.figure.barred.${field}`, bytes === null && "?");
  return el(`td.figure.barred.${field}${bytes < 0 ? ".less" : ""}`, { title: `${count(bytes)} bytes` },
    size(bytes), el("span.bar", el("i", { style: width(bytes, most) })));
}

const describePlace = place => place
  ? [place.line && el("div", code(place.line.text)), el("div.where", longLabel(place))]
  : el("div.where", "No profiled line was running");

function showTip(x, y, ...children) {
  const tip = byId("tip");
  show(tip, children);
  tip.hidden = false;
  tip.style.left = "0";
  const fitsBelow = y + 20 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${fitsBelow ? y + 20 : y - tip.offsetHeight - 12}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

function onKeys(event, actions) {
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}
