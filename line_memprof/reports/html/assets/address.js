// The address names the rank, the device, a line or a section, and every choice that is not the usual one. So a reload,
// a bookmark or Back returns there.

let shownAddress = null;

// What the reader has chosen, by its name in the address. Each has `read`, which gives nothing for the usual choice,
// and `write`, which takes null for it. One that `isOfView` means nothing for another rank or device.
const choices = {};

function addChoice(name, choice) {
  choices[name] = choice;
  return () => {
    const address = new URLSearchParams(location.hash.slice(1)), value = choice.read();
    if (value) address.set(name, value);
    else address.delete(name);
    setAddress(`#${address}`);
  };
}

// A line is named by its text as well as its number, so that it is found again in a report of edited source.
function fingerprint(line) {
  let hash = 0;
  for (const character of plainText(line.text)) hash = (31 * hash + character.codePointAt(0)) >>> 0;
  return hash.toString(36);
}

// A target has any of: `index` of a profile, `device`, `line` and `section`. The first two default to the present ones.
function addressOf({ index = view.index, device = view.deviceName, line, section }) {
  const fields = { profile: data.profiles[index].label, device, section };
  const isSameView = index === view.index && device === view.deviceName;
  for (const [name, choice] of Object.entries(choices)) fields[name] = (isSameView || !choice.isOfView) && choice.read();
  if (line) Object.assign(fields, { file: line.func.file.name, function: line.func.name, line: line.lineno, code: fingerprint(line) });
  if (data.profiles.length < 2) delete fields.profile;
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

// With no device named, the present one, unless the line only ever used another.
function targetOf(line, device) {
  const used = Object.keys(line.memory);
  const isKnown = Object.hasOwn(view.profile.devices, device);
  return { line, device: isKnown ? device : !used.length || used.includes(view.deviceName) ? view.deviceName : used[0] };
}

const goTo = line => line && navigate(targetOf(line));

function navigate(target) {
  hideTip();
  const address = addressOf(target);
  if (address !== location.hash) {
    history.replaceState(presentSpot(), "");
    location.hash = address;
  }
  followAddress();
}

// For a change that is too small for Back to undo.
function setAddress(hash) {
  const top = scrollY;
  location.replace(`${location.href.split("#")[0]}${hash}`);
  scrollTo(0, top);  // an empty address goes to the page's top
  shownAddress = location.hash;
}

const replaceAddress = target => setAddress(addressOf(target));

// The selected line stays selected if the other rank has it too, and the page stays where it is.
function switchView(index, device) {
  const line = lineAt(new URLSearchParams(location.hash.slice(1)), unpacked(data.profiles[index]));
  const [top, focused] = [scrollY, document.activeElement];
  navigate({ index, device, line });
  focused.focus({ preventScroll: true });
  scrollTo(0, top);
}

const FOCUSABLE = "a, button, select, [tabindex]";

function presentSpot() {
  const section = document.activeElement.closest("header, #summary, main > section");
  const focus = section && [...section.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  return { scroll: scrollY, section: section?.id, focus };
}

function returnTo(spot) {
  const section = byId(spot.section);
  (section?.querySelectorAll(FOCUSABLE)[spot.focus] ?? section)?.focus({ preventScroll: true });
  scrollTo(0, spot.scroll);
}

function lineAt(address, profile = view.profile) {
  const lineno = Number(address.get("line"));
  const lines = profile.files.filter(file => file.name === address.get("file"))
    .flatMap(file => file.functions).flatMap(func => func.lines).filter(line => fingerprint(line) === address.get("code"));
  const distance = line => Math.abs(line.lineno - lineno) + (line.func.name === address.get("function") ? 0 : 1e6);
  return lines.toSorted((one, other) => distance(one) - distance(other))[0];
}

// With a spot, the reader has come back, and is put where they were.
function followAddress(spot) {
  shownAddress = location.hash;
  const address = new URLSearchParams(location.hash.slice(1));
  const index = data.profiles.findIndex(profile => profile.label === address.get("profile"));
  switchTo(index < 0 ? FIRST_PROFILE : index, address.get("device"));

  const line = address.has("line") && lineAt(address);
  const lost = [
    index < 0 && data.profiles.length > 1 && address.get("profile"),
    address.get("device") !== view.deviceName && address.get("device"),
    address.has("line") && !line && `${address.get("file") ?? "line"}:${address.get("line")}`,
  ].find(Boolean);
  byId("lost").hidden = !lost;
  byId("lost").textContent = lost ? `The address names ${lost}, which has changed or is not in this report.` : "";

  for (const [name, choice] of Object.entries(choices)) {
    const value = name === "file" && line ? choice.read() : address.get(name);
    if ((choice.read() || null) !== (value || null)) choice.write(value);
  }
  if (line) source.reveal(line);
  if (spot) returnTo(spot);
  else if (lost) scrollTo(0, 0);
  else if (!line) enter(byId(address.get("section") ?? location.hash.slice(1)));
}

function enter(section) {
  section?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

addEventListener("hashchange", () => location.hash !== shownAddress && followAddress(history.state));
