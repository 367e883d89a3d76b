// One file's profiled functions, with figures and bars beside the source.

const source = (() => {
  const WINDOW = 400;  // rows drawn at a time, so that a huge file opens as fast as a small one
  const BARRED = ["net", "peak", "at_peak"];
  const listing = byId("listing"), chooser = byId("file");
  let files, file, rows, most, first, last;

  const linesOf = one => one.functions.flatMap(func => func.lines);

  function start() {
    files = view.profile.files.filter(one => one.functions.length).map(one => {
      const lines = linesOf(one);
      return { file: one, owned: total(lines, "at_peak"), peak: total(lines, "peak") ?? total(lines, "net") };
    }).sort((one, other) => other.owned - one.owned || other.peak - one.peak);
    byId("source").hidden = !files.length;
    show(chooser, files.map(one => el("option", one.file.name, one.owned > 0 && ` \u2014 ${size(one.owned)} at peak`)));
    file = null;
    if (files.length) openAtHeaviest(files[0].file);
  }

  function open(chosen) {
    file = chosen;
    chooser.selectedIndex = files.findIndex(one => one.file === file);
    const lines = linesOf(file);
    most = Object.fromEntries(BARRED.map(field => [field, largest(lines.map(line => figure(line, field)))]));
    rows = rowsOf(file);
  }

  // Each line of the file once, under the innermost function that has it. Only a line that has figures in two
  // functions, as one with a comprehension may, gets a row for each.
  function rowsOf({ functions }) {
    const span = func => func.name === "<module>" ? Infinity : func.linenos.length;
    const byNumber = new Map();
    for (const func of functions.toSorted((one, other) => span(one) - span(other))) {
      const lines = new Map(func.lines.map(line => [line.lineno, line]));
      for (const [at, lineno] of func.linenos.entries()) {
        if (lineno === null) continue;
        if (!byNumber.has(lineno)) byNumber.set(lineno, []);
        byNumber.get(lineno).push({ owner: func, lineno, text: func.texts[at], line: lines.get(lineno) });
      }
    }
    const result = [];
    let previous;
    for (const lineno of [...byNumber.keys()].sort((one, other) => one - other)) {
      const all = byNumber.get(lineno), measured = all.filter(row => row.line && Object.keys(row.line.memory).length);
      for (const row of measured.length ? measured.reverse() : [{ ...all[0], line: all.find(one => one.line)?.line }]) {
        if (row.owner !== previous?.owner) result.push({ func: row.owner });
        else if (lineno > previous.lineno + 1) result.push({ lineno: null });
        result.push(previous = row);
      }
    }
    return result;
  }

  function openAtHeaviest(chosen) {
    open(chosen);
    const field = BARRED.findLast(one => most[one]);
    const line = linesOf(file).find(one => !field || Math.abs(figure(one, field)) === most[field]);
    drawAround(line);
    const row = rowOf(line);
    if (!row) return;
    row.tabIndex = 0;
    centre(row);
  }

  function drawAround(line) {
    const at = Math.max(rows.findIndex(row => row.line === line), 0);
    draw(at - WINDOW / 2, Math.max(at + WINDOW / 2, WINDOW));
  }

  function draw(from, to) {
    [first, last] = [Math.max(from, 0), Math.min(to, rows.length)];
    const more = (hidden, word, onclick) => hidden > 0 && el("button", { onclick }, `Show ${word} lines (${count(hidden)} more)`);
    show(listing,
      more(first, "earlier", () => extend(first - WINDOW, last, rows.slice(first).find(row => row.line))),
      el("table",
        el("thead", el("tr", el("th.count.hits", "Hits"), BARRED.map(field => el(`th.figure.barred.${field}`, data.titles[field])),
          el("th.count", "Line"), el("th"))),
        el("tbody", rows.slice(first, last).map(drawRow))),
      more(rows.length - last, "later", () => extend(first, last + WINDOW, rows.slice(0, last).findLast(row => row.line))));
  }

  function extend(from, to, edge) {
    draw(from, to);
    if (edge) reveal(edge.line);
  }

  function drawRow({ func, lineno, text, line }) {
    if (func) {
      const owned = total(func.lines, "at_peak");
      const notes = [`Mem ${size(total(func.lines, "net"))}, summed over all hits`, owned > 0 && `${size(owned)} at peak`,
        func.compiled && "compiled by torch.compile, so its lines have no hits"];
      return el("tr.function", el("th", { colspan: 6, scope: "colgroup" }, el("b", func.name), present(notes).join(" \u00b7 ")));
    }
    return el("tr", line ? { "data-line": line.index, tabindex: -1 } : {},
      el("td.count.hits", view.profile.compiled[line?.index]?.[0] ?? (line?.hits === null ? "?" : line?.hits > 0 && count(line.hits))),
      BARRED.map(field => figureCell(line ? figure(line, field) : 0, field, most[field])),
      el("td.count.lineno", lineno ?? "\u22ee"),
      el("td", lineno && code(text, { indented: true })));
  }

  const rowOf = line => listing.querySelector(`tr[data-line="${line?.index}"]`);

  function centre(row) {
    listing.scrollTop += row.getBoundingClientRect().top - listing.getBoundingClientRect().top - listing.clientHeight / 3;
  }

  // Everything that is known about a line.
  function detail(line) {
    const pair = (name, value) => el("span.pair", el("span.where", name), value);
    const net = figure(line, "net");
    const figures = FIELDS.filter(field => figure(line, field)).map(field => pair(data.titles[field], size(figure(line, field))));
    const findings = view.profile.findings.filter(finding => [finding.place, finding.edit].some(one => placeAt(one)?.line === line));
    const errors = view.profile.ooms.filter(error => placeAt(error.place)?.line === line).slice(-1);
    const share = view.device?.shares?.find(one => !one.name && placeAt(one.place)?.line === line);
    const runs = view.profile.runs[line.index] ?? line.hits;
    const tensors = (view.profile.tensors[line.index] ?? []).filter(tensor => tensor.device === view.deviceName);
    const [word, fusion] = view.profile.compiled[line.index] ?? [];
    const nothing = word === "fused" ? "This line went into compiled kernels, and has no buffer of its own." : "This line saw no allocator event here.";
    return el("tr.detail", el("td", { colspan: 6 }, el("div",
      el("div", figures, net && runs > 1 ? pair("Mem per hit", size(Math.round(net / runs))) : null,
        !figures.length && !errors.length && (figure(line, "peak") === null ? "Nothing was measured on this line." : nothing)),
      share && apartNote(share.bytes, share.apart),
      errors.map(error => el("div", `It asked for ${size(error.requested)} on ${error.device}, and ran out of memory.`)),
      fusion ? el("div", `Its kernels were ${fusion}.`) : null,
      tensors.map(tensor => el("div", pair("Tensor", size(tensor.bytes)), el("code", tensor.text))),
      relatives(line).map(([title, places]) => places.length > 0 && el("div", el("span.where", title),
        places.slice(0, 6).map(place => el("span.pair", link(place.line, null, `${place.name}:${place.lineno}`))))),
      findings.map(finding => el("div", el("span.badge", finding.title), " ", words([...finding.message, ...finding.remedy], finding.device))))));
  }

  // Only paths that lead to memory alive at the peak or the end are in a profile.
  function relatives(line) {
    const { path_places: places, path_parents: parents } = view.profile, callers = new Set(), callees = new Set();
    for (const [at, parent] of parents.entries()) {
      if (parent === null) continue;
      const [callee, caller] = [placeAt(places[at]), placeAt(places[parent])];
      if (callee.line === line) callers.add(caller);
      if (caller.line === line) callees.add(callee);
    }
    return [["Reached from", [...callers]], ["Leads to", [...callees]]];
  }

  function select(wanted) {
    const isElsewhere = file !== wanted.func.file;
    if (isElsewhere) open(wanted.func.file);
    const line = rows.some(row => row.line === wanted) ? wanted : rows.find(row => row.lineno === wanted.lineno).line;
    if (isElsewhere || !rowOf(line)) drawAround(line);
    listing.querySelector(".detail")?.remove();
    for (const row of listing.querySelectorAll("[aria-current], [tabindex='0']")) {
      row.removeAttribute("aria-current");
      row.tabIndex = -1;
    }
    const row = rowOf(line);
    row.setAttribute("aria-current", true);
    row.tabIndex = 0;
    row.after(detail(line));
    row.focus({ preventScroll: true });
    return row;
  }

  function choose(line) {
    replaceAddress({ line });
    return select(line);
  }

  function reveal(line) {
    centre(select(line));
    listing.scrollLeft = 0;
    byId("source").scrollIntoView();
  }

  const lineOf = event => view.profile.lines[event.target.closest("tr[data-line]")?.dataset.line];

  listing.onclick = event => {
    if (lineOf(event) && getSelection().isCollapsed) choose(lineOf(event));
  };
  listing.onkeydown = event => {
    const line = lineOf(event);
    if (!line) return;
    const step = by => () => {
      const lines = rows.filter(row => row.line).map(row => row.line);
      const row = choose(lines[lines.indexOf(line) + by] ?? line);
      (by > 0 ? row.nextSibling : row).scrollIntoView({ block: "nearest" });
    };
    onKeys(event, { ArrowUp: step(-1), ArrowDown: step(1), Enter: step(0) });
  };
  chooser.onchange = () => {
    openAtHeaviest(files[chooser.selectedIndex].file);
    replaceAddress({ section: "source" });
  };
  addChoice("file", {
    isOfView: true,
    read: () => file && file !== files[0].file && file.name,
    write: name => files.length && openAtHeaviest((files.find(one => one.file.name === name) ?? files[0]).file),
  });
  return { start, reveal };
})();
