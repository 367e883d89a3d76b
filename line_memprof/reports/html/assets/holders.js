// Rows and bars that divide a level of memory among those who held it.

const MOST_HOLDERS = 6;

const amount = (bytes, whole, note = percent(bytes, whole)) => [el("b", size(bytes)), el("span.where", note), meter(bytes, whole)];
const fromLink = (via, device) => via && [", from ", placeLink(via, device)];

function holder(place, bytes, whole, { via, device, note, tensors = [], apart } = {}) {
  return linkRow("div.holder", amount(bytes, whole, note), el("div",
    el("div.main", link(place.line, device, place.line ? code(place.line.text) : shortLabel(place))),
    el("div.where.clip", via ? `${shortLabel(place)} in ${place.name}` : longLabel(place), fromLink(via, device)),
    tensors.map(text => el("div.where.clip", { title: text }, text)),
    apartNote(bytes, apart)));
}

// A line's row counts all of its blocks, and a summary lists those that have a name of their own apart.
const apartNote = (bytes, apart = []) => apart.length > 0 && el("div.where.apart",
  `With its ${apart.map(([name, own]) => `${size(own)} of ${name}`).join(" and ")}, listed apart, `,
  `the line holds ${size(bytes + sum(apart.map(([, own]) => own)))}.`);

const remainder = (title, bytes, whole) => bytes > 0 && el("div.holder.rest", amount(bytes, whole), el("div.clip", title));

// A share is one line's blocks, or those that have a name, such as the weights.
function shareRows(shares, whole, device) {
  const shown = shares.filter((share, at) => !at || share.bytes >= whole / 1000);
  return el("div.holders", shown.map(({ name, bytes, place, via, tensors, apart }) => {
    if (!name) return holder(placeAt(place), bytes, whole, { via: placeAt(via), device, tensors, apart });
    const maker = placeAt(via) ?? placeAt(place);
    return linkRow("div.holder", amount(bytes, whole),
      el("div.clip", name, maker && el("span.where.main", ", made at ", placeLink(maker, device))));
  }), remainder("The rest", whole - sum(shown.map(share => share.bytes)), whole));
}

function peakHolders() {
  const { peak, shares, owners, at_peak_older: older, at_peak_unprofiled: unprofiled } = view.device;
  if (shares) return shareRows(shares, peak);
  const shown = owners.filter(([, bytes], at) => !at || bytes >= peak / 2000);
  return el("div.holders",
    shown.map(([place, bytes, via]) => holder(placeAt(place), bytes, peak, { via: placeAt(via) })),
    remainder("Other lines", peak - older - unprofiled - sum(shown.map(owner => owner[1])), peak),
    remainder("Allocated outside profiled lines", unprofiled, peak),
    remainder("Allocated while the profiler was off", older, peak));
}

function errorHolders({ shares, holders, allocated, unowned, device }) {
  if (shares) return shareRows(shares, allocated, device);
  const shown = holders.slice(0, MOST_HOLDERS).filter((one, at) => placeAt(one.place) && (!at || one.bytes >= allocated / 2000));
  return el("div.holders",
    shown.map(one => holder(placeAt(one.place), one.bytes, allocated, { via: placeAt(one.via), device })),
    remainder("Other lines", allocated - unowned - sum(shown.map(one => one.bytes)), allocated),
    remainder("Held by no profiled line", unowned, allocated));
}

// With no peak to share out, show what lines hold at the end, or else their net growth.
function growers() {
  const field = view.device.by_path.live.some(Boolean) ? "live" : "net";
  const bytes = line => figure(line, field);
  const lines = view.profile.lines.filter(line => bytes(line) > 0).sort((one, other) => bytes(other) - bytes(one));
  return [
    el("h2.caption", field === "live" ? "The lines that hold most at the end" : "The lines that left the most behind, callees included"),
    el("div.holders", lines.slice(0, MOST_HOLDERS).map(line => holder(placeOf(line), bytes(line), bytes(lines[0]), { note: field }))),
  ];
}

const colourKey = (kind, name, bytes) => el("span.key", el("i", { class: kind }), name, bytes !== undefined && [" ", el("b", size(bytes))]);

// A bar made of parts, each [class, name, bytes].
function parts(caption, entries) {
  const shown = entries.filter(entry => entry[2] > 0);
  const whole = sum(shown.map(entry => entry[2]));
  return whole > 0 && el("div.parts", el("div.caption", caption),
    el("div.meter", shown.map(([kind, , bytes]) => el("i", { class: kind, style: width(bytes, whole) }))),
    el("div.keys", shown.map(entry => colourKey(...entry))));
}

const kindParts = (caption, kinds) => kinds && parts(caption, Object.entries(kinds).map(([kind, bytes]) => [`kind-${kind}`, kind, bytes]));

function cardParts({ footprint, card }) {
  if (!footprint) return null;
  const { capacity, used, others } = footprint, isShared = others === null || others === undefined;
  return parts(`${card ?? "The device"}'s ${size(capacity)} ${view.profile.run?.ending === "running" ? "when saved" : "at the end"}`, [
    ["allocated", "allocated", footprint.allocated],
    ["kind-cached", "cached", footprint.cached],
    ["kind-outside", isShared ? "outside the allocator, with any other processes" : "outside the allocator", footprint.outside],
    ["kind-others", "other processes", others],
    ["kind-free", "free", capacity - used - (others ?? 0)],
  ]);
}
