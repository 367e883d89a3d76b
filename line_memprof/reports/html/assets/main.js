// The switches, and the first drawing.

// A rank that ran out of memory stopped early, so it need not be the one with the highest peak.
const FIRST_FAILED = data.profiles.findIndex(profile => !profile.is_earlier && profile.ooms.some(error => error.fatal));
const FIRST_PROFILE = FIRST_FAILED < 0 ? data.worst : FIRST_FAILED;

function deviceOf(profile, wanted) {
  const failed = profile.ooms.find(error => error.fatal)?.device;
  return [wanted, failed, profile.fullest].find(name => Object.hasOwn(profile.devices, name)) ?? null;
}

function switchTo(index, wantedDevice) {
  const profile = unpacked(data.profiles[index]), deviceName = deviceOf(profile, wantedDevice);
  if (index === view.index && deviceName === view.deviceName) return;
  Object.assign(view, { index, profile, deviceName, device: profile.devices[deviceName] });

  const names = Object.keys(profile.devices);
  show(byId("device"), names.map(name => el("option", { value: name }, name)));
  byId("device").value = deviceName;
  byId("device").hidden = names.length < 2;
  byId("profile").value = index;
  byId("name").textContent = profile.name;
  document.title = `${profile.name} - line_memprof`;
  byId("dry-run").hidden = !profile.dry_run;

  drawSummary();
  timeline.start();
  flame.start();
  drawTables();
  source.start();
  for (const one of document.querySelectorAll("nav a")) {
    one.href = addressOf({ section: one.dataset.section });
    one.hidden = byId(one.dataset.section).hidden;
  }
}

// A notebook's frame may refuse storage. Then the choice lasts until the page is loaded again.
function storedTheme(chosen) {
  try {
    if (chosen) localStorage.setItem("line_memprof theme", chosen);
    return localStorage.getItem("line_memprof theme") ?? "";
  } catch {
    return chosen ?? "";
  }
}

show(byId("profile"), data.profiles.map((profile, index) => el("option", { value: index }, rankLabel(profile))));
byId("profile").hidden = data.profiles.length < 2;
byId("profile").onchange = event => {
  const index = Number(event.target.value);
  switchView(index, deviceOf(data.profiles[index]));
};
byId("device").onchange = event => switchView(view.index, event.target.value);
document.querySelector("nav").onclick = event => {
  if (!event.target.dataset.section || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  navigate({ section: event.target.dataset.section });
};

const rootStyle = document.documentElement.style;
rootStyle.colorScheme = storedTheme();
byId("theme").onclick = () => {
  const isDark = rootStyle.colorScheme ? rootStyle.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  rootStyle.colorScheme = storedTheme(isDark ? "light" : "dark");
};
addEventListener("scroll", hideTip);
followAddress();
