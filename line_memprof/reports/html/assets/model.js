// The data that page.py laid out, and what is being looked at.

const data = JSON.parse(document.getElementById("data").textContent);
const FIELDS = Object.keys(data.titles);
const view = { index: null, profile: null, deviceName: null, device: null };

// Turns a profile's lists and indexes into objects that refer to each other, the first time that it is shown.
function unpacked(profile) {
  if (profile.isUnpacked) return profile;
  profile.isUnpacked = true;
  profile.files = profile.files.map(name => ({ name, baseName: name.split("/").at(-1), functions: [] }));
  profile.lines = profile.lines.map(([lineno, hits, text, memory, pinned], index) => (
    { index, lineno, hits, text, memory, pinned, func: null }));
  for (const func of profile.functions) {
    func.file = profile.files[func.file];
    func.file.functions.push(func);
    func.lines = profile.lines.slice(...func.line_range);
    for (const line of func.lines) line.func = func;
  }
  // A place has no line if --file or --function left it out.
  profile.places = profile.places.map(([file, name, lineno, line]) => (
    { file: profile.files[file], name, lineno, line: profile.lines[line] }));
  return profile;
}

const rankLabel = profile => profile.is_earlier ? `${profile.label} (from an earlier run)` : profile.label;
const placeAt = index => view.profile.places[index];
const placeOf = line => ({ file: line.func.file, name: line.func.name, lineno: line.lineno, line });

// Null if it was not measured.
function figure(line, field) {
  if (field === "pinned") return line.pinned;  // it is the host's, so it is the same for every device
  if (!view.profile.measured || (field !== "net" && view.device?.peak === null && !line.memory[view.deviceName])) return null;
  const memory = line.memory[view.deviceName];
  return memory ? memory[FIELDS.indexOf(field)] ?? null : 0;
}

const sum = values => values.reduce((total, value) => total + value, 0);
const largest = values => values.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 0);

function total(lines, field) {
  const values = lines.map(line => figure(line, field));
  return values.includes(null) ? null : field === "peak" ? largest(values) : sum(values);
}

const UNITS = [["GB", 1e9, 2], ["MB", 1e6, 1], ["kB", 1e3, 1], ["B", 1, 0]];
const CHOSEN_UNIT = data.unit && [data.unit.name, data.unit.bytes, data.unit.bytes === 1 ? 0 : 3];
const unitFor = bytes => CHOSEN_UNIT ?? UNITS.find(unit => Math.abs(bytes) >= unit[1]) ?? UNITS.at(-1);

function size(bytes) {
  if (bytes === null) return "unknown";
  const [name, scale, digits] = unitFor(bytes);
  const text = (bytes / scale).toFixed(digits);
  return `${bytes && !Number(text) ? (bytes / scale).toPrecision(1) : text} ${name}`;
}

const count = new Intl.NumberFormat("en").format;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function percent(part, whole) {
  const share = whole ? 100 * part / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

// For a run that is long enough to have a log, the time of day. Otherwise the seconds since it began.
function clock(seconds, { withDate = false } = {}) {
  const { run } = view.profile;
  if (!run || run.seconds < 120) return `${seconds.toFixed(2)} s`;
  const time = new Date(Date.parse(run.started) + 1000 * seconds);
  return withDate || run.seconds > 86400 ? time.toLocaleString("sv") : time.toLocaleTimeString("sv");  // as in ISO 8601
}
