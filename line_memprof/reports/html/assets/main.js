// The switches, and the address, which names the rank, device and line so that a link or Back returns there.

function addressOf(line) {
  return `#${new URLSearchParams({ profile: view.index, device: view.deviceName ?? "", line: line.index })}`;
}

function goTo(line) {
  if (!line) return;
  hideTip();
  view.line = line;
  location.hash = addressOf(line);  // first, so that Back returns to where the page is scrolled now
  source.reveal(line);
}

function switchTo(index, wantedDevice) {
  const profile = unpacked(data.profiles[index]);
  const failed = profile.ooms.find(error => error.fatal)?.device;
  const deviceName = [wantedDevice, failed, profile.fullest].find(name => Object.hasOwn(profile.devices, name)) ?? null;
  Object.assign(view, { index, profile, deviceName, device: profile.devices[deviceName], line: null });

  const names = Object.keys(profile.devices);
  show(byId("device"), names.map(name => el("option", { value: name }, name)));
  byId("device").value = deviceName;
  byId("device").hidden = names.length < 2;
  byId("profile").value = index;
  byId("name").textContent = profile.name;
  byId("dry-run").hidden = !profile.dry_run;

  drawSummary();
  timeline.start();
  flame.start();
  drawTables();
  source.start();
  for (const anchor of document.querySelectorAll("nav a")) anchor.hidden = byId(anchor.hash.slice(1)).hidden;
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const index = Number.parseInt(address.get("profile")), device = address.get("device") || null;
  if (!data.profiles[index]) return;
  if (index !== view.index || device !== view.deviceName) switchTo(index, device);
  const line = view.profile.lines[Number.parseInt(address.get("line"))];
  if (line && line !== view.line) source.reveal(line);
}

show(byId("profile"), data.profiles.map((profile, index) => el("option", { value: index }, profile.label)));
byId("profile").hidden = data.profiles.length < 2;
byId("profile").onchange = event => switchTo(Number(event.target.value));
byId("device").onchange = event => switchTo(view.index, event.target.value);
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
addEventListener("hashchange", followAddress);
addEventListener("scroll", hideTip);

// A rank that ran out of memory stopped early, so it need not be the one with the highest peak.
const firstFailed = data.profiles.findIndex(profile => profile.ooms.some(error => error.fatal));
switchTo(firstFailed < 0 ? data.worst : firstFailed);
followAddress();
