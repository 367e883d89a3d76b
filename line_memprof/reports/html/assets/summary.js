// The answer: the verdict, out-of-memory errors, when the peak was and what it was made of, and what to do.

const MOST_FINDINGS = 3;
const MOST_FRAMES = 4;

function drawSummary() {
  const { profile, device } = view;
  const fatal = [...profile.ooms.filter(error => error.fatal), ...profile.ooms.filter(error => error.fatal === null).slice(-1)];
  const caught = profile.ooms.filter(error => error.fatal === false);
  const peak = device ? peakCard() : el("section.card", el("h2", profile.measured ? "No CUDA memory was used" : "Memory was not measured"));
  const findings = profile.findings.length > 0 && findingsCard();
  show(byId("summary"),
    profile.dry_run && el("p.notice", data.dry_run_notice),
    data.filters && el("p.notice", "Filtered by ", el("code.name", data.filters),
      ": the source, tables and findings hold only what matches. The peak, timeline and flame graph are whole."),
    profile.is_earlier && el("p.notice", { id: "earlier" }, "This file is from an earlier run: it ended before the newest one began."),
    verdictBanner(),
    findings,
    profile.warnings.map(warning => el("p.notice", "Warning: ", prose(warning))),
    overview(),
    fatal.map(errorCard),
    peak,
    caught.slice(0, 1).map(errorCard),
    folded(caught.slice(1).map(errorCard), "more caught error"),
    device?.outside.length > 0 && outsideCard());
}

const folded = (items, noun) => items.length > 0 && el("details", el("summary", plural(items.length, noun)), items);
const facts = pairs => el("dl.facts", pairs.filter(Boolean).map(([name, value]) => [el("dt", name), el("dd", value)]));

function verdictBanner() {
  const { verdict, commands, failures, engine, ooms } = view.profile;
  if (!verdict && !commands.length && !failures.length && !engine.length) return null;
  const outcome = verdict?.outcome ?? (ooms.some(error => error.fatal) ? "does_not_fit" : "unknown");
  return el("div", { id: "verdict", class: outcome }, verdict && el("b", verdict.text),
    [...failures, ...engine].map(sentence => el("div", sentence)),
    commands.map(([purpose, command]) => el("div", `${purpose}: `, el("code.name", command))));
}

// Every rank and device side by side. They are never summed.
function overview() {
  const entries = data.profiles.flatMap((profile, index) =>
    Object.entries(profile.devices).map(([name, device]) => ({ profile, index, name, peak: device.peak })));
  if (entries.length < 2) return null;
  const most = largest(entries.map(entry => entry.peak));
  return el("div", { id: "overview" }, entries.map(({ profile, index, name, peak }, at) => {
    const failed = profile.ooms.some(error => error.fatal && error.device === name);
    const onclick = () => {
      switchView(index, name);
      byId("overview").children[at].focus();
    };
    return el(profile.is_earlier ? "button.earlier" : failed ? "button.failed" : "button",
      { "aria-pressed": index === view.index && name === view.deviceName, onclick },
      el("b", size(peak)),
      el("div.clip", data.profiles.length > 1 && `${rankLabel(profile)} `, name, failed && ", out of memory"),
      meter(peak, most));
  }));
}

// The user's own lines, and the innermost one.
function stack(indexes, device) {
  const places = indexes.map(placeAt).filter((place, at, all) => at === all.length - 1 || !place.line?.func.library);
  const distinct = places.filter((place, at) => !at || shortLabel(place) !== shortLabel(places[at - 1])).slice(-MOST_FRAMES);
  return distinct.length > 0 && distinct.map((place, at) => [at > 0 && " \u203a ", placeLink(place, device)]);
}

function peakCard() {
  const { device, deviceName, profile: { host, lower_bound: isLowerBound } } = view;
  const reached = stack(device.stack ?? present([device.points.find(point => point[1] === device.peak)?.[3]]));
  const phases = Object.entries(device.phases ?? {});
  const breakdowns = present([
    kindParts("The peak by kind", device.at_peak_kinds),
    phases.length > 1 && el("div.parts", el("div.caption", "Each phase's own peak"),
      el("div.keys", phases.map(([phase, bytes]) => colourKey(`phase-${phase}`, phase, bytes)))),
    cardParts(device),
  ]);
  return el("section.card.answer", { id: "answer" },
    el("div",
      el("h2.caption", `Peak allocated on ${deviceName}${isLowerBound ? ", at least" : ""}`),
      el("div.big", { title: device.peak === null ? null : `${count(device.peak)} bytes` }, size(device.peak)),
      el("div.when", device.when),
      facts([
        reached && ["Reached at", reached],
        ["Peak reserved", size(device.peak_reserved)],
        device.start > 0 && ["At the start", size(device.start)],
        ["At the end", size(device.end)],
        host?.peak_rss && ["Host's peak", [size(host.peak_rss), host.peak_pinned >= 2 ** 20 && `, ${size(host.peak_pinned)} pinned`]],
      ])),
    el("div", device.peak === null ? growers() : [el("h2.caption", "What it was made of"), peakHolders()],
      device.pools && el("p.where", device.pools)),
    breakdowns.length > 0 && el("div.breakdowns", breakdowns));
}

function outsideCard() {
  const { outside, footprint } = view.device;
  const whole = Math.max(footprint?.outside ?? 0, sum(outside.map(share => share.bytes)));
  return el("section.card", { id: "outside" },
    el("div.heading", el("h2", "Outside the allocator"), el("p", "Approximately, by the line during which the driver gave it.")),
    shareRows(outside, whole));
}

function errorCard(error) {
  const place = placeAt(error.place), via = placeAt(error.via), { device } = error;
  const times = error.count > 1 ? `, ${count(error.count)} times` : "";
  return el(error.fatal ? "section.card.answer.oom.fatal" : "section.card.answer.oom",
    el("div",
      el("h2.caption", `Out of memory on ${device}${error.fatal === false ? ", caught" : ""}${times}`),
      el("div.big", size(error.requested)),
      el("div.when", "was asked for", error.when ? ` ${error.when}` : " and could not be had"),
      facts([
        ["Already allocated", size(error.allocated)],
        ["Cached by the allocator", size(error.reserved - error.allocated)],
        ["Still free", size(error.free)],
      ])),
    el("div",
      el("h2.caption", "The line that asked"),
      place ? linkRow("div.culprit",
        el("div.main", link(place.line, device, place.line ? code(place.line.text) : shortLabel(place))),
        el("div.where", longLabel(place), fromLink(via, device))) : el("div.culprit", describePlace(null)),
      el("h2.caption", "What held memory then"),
      errorHolders(error)),
    error.allocated > 0 && error.kinds && el("div.breakdowns", kindParts("Allocated, by kind", error.kinds)));
}

// A finding's words are pieces of text and numbers of places.
const words = (pieces, device) => pieces.map(piece => typeof piece === "string" ? prose(piece) : placeLink(placeAt(piece), device));

function findingRow(finding) {
  const place = placeAt(finding.place), edit = placeAt(finding.edit), { device } = finding;
  return linkRow("div.finding", el("div", el("span.badge", finding.title)),
    el("div",
      el("div.clip", el("b", size(finding.bytes)), place?.line && code(place.line.text),
        el("span.where.main", place && placeLink(place, device), Object.keys(view.profile.devices).length > 1 && ` on ${device}`)),
      el("div", words(finding.message, device), el("b.remedy", words(finding.remedy, device))),
      edit && el("div.edit.clip", "Edit ", link(edit.line, null, shortLabel(edit),
        edit.line ? code(edit.line.text) : el("code", finding.edit_source)))));
}

function findingsCard() {
  const rows = view.profile.findings.map(findingRow);
  return el("section.card", { id: "findings" }, el("div.heading", el("h2", "What to do")),
    rows.slice(0, MOST_FINDINGS), folded(rows.slice(MOST_FINDINGS), "more finding"));
}
