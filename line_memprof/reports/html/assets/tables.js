// Sortable tables of functions, modules and lines. A column is {title, value(row)}, with `cell(row)` if it is not bytes.

const FIRST_ROWS = 12;
const MORE_ROWS = 200;

const redraws = {};  // by table

for (const filter of document.querySelectorAll("section input[type=search]")) {
  const { id } = filter.closest("section");
  const note = addChoice(`filter-${id}`, { read: () => filter.value, write: value => (filter.value = value ?? "", redraws[id]?.()) });
  filter.oninput = () => (redraws[id]?.(), note());
}

// Rows that are not `isListed` show only when the filter finds them.
function drawTable(id, rows, columns, isListed = () => true) {
  const section = byId(id), filter = section.querySelector("input"), holder = section.querySelector(".rows");
  section.hidden = !rows.some(isListed);
  redraws[id] = section.hidden ? null : draw;
  if (section.hidden) return show(holder);
  const cache = [], valuesIn = at => cache[at] ??= rows.map(row => columns[at].value(row));
  const most = columns.map((column, at) => column.field ? largest(valuesIn(at)) : 0);
  const ranked = ["at_peak", "peak", "net"].map(field => columns.findIndex(column => column.field === field));
  let sorted = ranked.find(at => most[at]) ?? ranked.findLast(at => at >= 0), descending = true, limit = FIRST_ROWS;

  // Compares rows by their indexes. Peak settles ties.
  function order() {
    const values = valuesIn(sorted), peaks = valuesIn(ranked[1]), sign = descending ? -1 : 1;
    const compare = columns[sorted].isText ? NATURAL.compare : (a, b) => a - b;
    return (one, other) => sign * compare(values[one], values[other]) || peaks[other] - peaks[one];
  }

  function heading(column, at) {
    const onclick = () => {
      descending = at === sorted ? !descending : !column.isText;
      sorted = at;
      draw();
      holder.querySelectorAll("th button")[at].focus();
    };
    return el(column.isText ? "th" : column.field ? "th.figure.barred" : "th.figure",
      { "aria-sort": at === sorted ? (descending ? "descending" : "ascending") : null }, el("button", { onclick }, column.title));
  }

  function showMore() {
    const before = limit;
    limit += MORE_ROWS;
    draw();
    holder.querySelector("tbody").children[before].querySelector("a")?.focus({ preventScroll: true });
  }

  // A narrow screen has no room for columns, and puts each figure's title beside it.
  function cell(row, column, at) {
    const made = column.cell ? column.cell(rows[row]) : figureCell(valuesIn(at)[row], column.field, most[at]);
    return filled(made, { "data-title": column.title }, []);
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = row => wanted
      ? columns.some((column, at) => column.isText && valuesIn(at)[row].toLowerCase().includes(wanted)) : isListed(rows[row]);
    const found = [...rows.keys()].filter(matches).sort(order());
    show(holder,
      el("table", el("thead", el("tr", columns.map(heading))),
        el("tbody", found.slice(0, limit).map(row => el("tr", columns.map((column, at) => cell(row, column, at)))))),
      !found.length && el("p.empty", "Nothing matches."),
      found.length > limit && el("button", { onclick: showMore }, `Show more (${count(found.length - limit)} left)`));
  }

  draw();
}

const NATURAL = new Intl.Collator("en", { numeric: true });

function textColumn(title, value, content = value, classes = "") {
  return { title, value, isText: true, cell: row => el(`td.wide${classes}`, { title: value(row) }, content(row)) };
}

const countColumn = (title, value) => ({ title, value, cell: row => el("td.figure", value(row) === null ? "?" : count(value(row))) });
const byteColumns = (fields, value) => fields.map(field => ({ title: data.titles[field], field, value: row => value(row, field) }));

function heaviestLine(func) {
  const weight = line => figure(line, "at_peak") || (figure(line, "peak") ?? figure(line, "net")) / 2 ** 50;
  return func.lines.reduce((best, line) => weight(line) > weight(best) ? line : best, func.lines[0]);
}

function drawDifferences() {
  const figureColumn = (title, field, value) => ({ title, field, value });
  const lineLink = ({ highest: index, place, label }) => {
    const profile = unpacked(data.profiles[index]), { line } = profile.places[place];
    return line ? anchor("a", { index, device: profile.fullest, line }, label) : label;
  };
  drawTable("differences", data.differences, [
    textColumn("Line", row => row.label, lineLink, ".place"),
    textColumn("Source", row => row.source, row => el("code", row.source)),
    textColumn("Figure", row => data.titles[row.field], undefined, ".short"),
    textColumn("Highest on", row => data.profiles[row.highest].label, undefined, ".short"),
    figureColumn("Gap", "at_peak", row => row.figures[2] - row.figures[0]),
    ...["Lowest", "Median", "Highest"].map((title, at) => figureColumn(title, "peak", row => row.figures[at])),
  ]);
}

function drawTables() {
  const { profile, deviceName } = view;
  const isHere = line => deviceName in line.memory || line.pinned;
  const fields = ["net", "peak", "at_peak", "live"];
  fields.push(...["backward", "outside", "pinned"].filter(field => profile.lines.some(line => isHere(line) && figure(line, field))));

  drawDifferences();
  drawTable("functions", profile.functions.filter(func => func.lines.length), [
    textColumn("Function", func => func.name, func => link(heaviestLine(func), null, func.name)),
    textColumn("File", func => `${func.file.name}:${func.first_line}`, undefined, ".where"),
    ...byteColumns(fields, (func, field) => total(func.lines, field)),
  ]);
  drawTable("modules", profile.modules.filter(module => module.device === deviceName), [
    textColumn("Module", module => module.name, module => link(placeAt(module.place)?.line, null, module.name)),
    textColumn("Type", module => module.type, undefined, ".where"),
    countColumn("Calls", module => module.calls),
    ...byteColumns(["net", "peak", "at_peak"], (module, field) => module[field]),
  ]);
  drawTable("lines", profile.lines, [
    textColumn("Line", line => shortLabel(placeOf(line)), line => link(line, null, shortLabel(placeOf(line))), ".place"),
    textColumn("Source", line => plainText(line.text), line => code(line.text)),
    countColumn("Hits", line => line.hits),
    ...byteColumns(fields, figure),
  ], isHere);
}
