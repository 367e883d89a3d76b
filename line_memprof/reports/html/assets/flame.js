// The bytes alive at the peak, or at the end, by the call path that allocated them.

const flame = (() => {
  const ROW = 25;
  const NARROWEST = 0.002;  // of the width; zooming shows the rest
  const frames = byId("frames"), moment = byId("flame-moment"), everyFrame = byId("flame-all");
  let root;

  function tree() {
    const { device, profile } = view, atPeak = moment.value === "at_peak";
    const top = { title: atPeak ? "Peak" : "Allocated at the end", bytes: atPeak ? device.peak : device.end, children: [] };
    const nodes = device.by_path[moment.value].map((own, at) => (
      { place: placeAt(profile.path_places[at]), own, bytes: own, children: [] }));
    // Children come after their parents, so going backwards finishes each before it is added to its parent.
    for (let at = nodes.length - 1; at >= 0; at--) {
      const node = nodes[at], parent = nodes[profile.path_parents[at]];
      if (!node.bytes) continue;
      if (parent) parent.bytes += node.bytes;
      (parent ?? top).children.push(!everyFrame.checked && onlyPassesOn(node) ? node.children[0] : node);
    }
    const unowned = atPeak
      ? { "Outside profiled lines": device.at_peak_unprofiled, "Allocated while the profiler was off": device.at_peak_older }
      : { "Held by no profiled line": top.bytes - sum(top.children.map(child => child.bytes)) };
    for (const [title, bytes] of Object.entries(unowned)) if (bytes > 0) top.children.push({ title, bytes, children: [] });
    return top;
  }

  const isLibrary = node => node.place.line?.func.library;
  const onlyPassesOn = node => isLibrary(node) && !node.own && node.children.length === 1;

  function start() {
    byId("flame").hidden = !view.device?.peak;
    if (!view.device?.peak) return;
    root = tree();
    zoom(root);
  }

  function zoom(node) {
    const ancestors = [];
    for (let one = node.parent; one; one = one.parent) ancestors.unshift(one);
    const buttons = ancestors.map((one, depth) => frame(one, depth, 0, 1));
    const waiting = [[node, ancestors.length, 0]];
    let deepest = 0;
    while (waiting.length) {
      let [one, depth, left] = waiting.pop();
      buttons.push(frame(one, depth, left, node.bytes ? one.bytes / node.bytes : 1));
      deepest = Math.max(deepest, depth);
      for (const child of one.children.sort((a, b) => b.bytes - a.bytes)) {
        child.parent = one;
        if (child.bytes / node.bytes >= NARROWEST) waiting.push([child, depth + 1, left]);
        left += child.bytes / node.bytes;
      }
    }
    frames.style.height = `${(deepest + 1) * ROW}px`;
    show(frames, buttons);
    node.button.tabIndex = 0;
  }

  function zoomAndFocus(node) {
    zoom(node);
    node.button.focus({ preventScroll: true });
  }

  function frame(node, depth, left, share) {
    const { place } = node;
    const kind = !place ? "unowned" : `${isLibrary(node) ? "library" : "own"}${node.own >= node.bytes / 2 ? ".holds" : ""}`;
    const title = place ? `${place.name === "<module>" ? place.file.baseName : place.name}:${place.lineno}` : node.title;
    const describe = (x, y) => showTip(x, y,
      el("div", el("b", size(node.bytes)), ` (${percent(node.bytes, root.bytes)})`,
        node.own > 0 && node.own < node.bytes && `, ${size(node.own)} of it owned by this line`),
      place ? describePlace(place) : el("div.where", title));
    node.button = el(`button.${kind}`, {
      style: `top:${depth * ROW}px;left:${100 * left}%;width:${100 * share}%`,
      tabindex: -1,
      "aria-label": `${title}, ${size(node.bytes)}`,
      onclick: event => event.shiftKey || !place?.line ? zoomAndFocus(node) : goTo(place.line),
      onpointermove: event => describe(event.clientX, event.clientY),
      onpointerleave: hideTip,
      onblur: hideTip,
      onkeyup: () => {
        const box = node.button.getBoundingClientRect();
        describe(box.left, box.bottom - 14);
      },
      onkeydown: event => onKey(event, node),
    }, share > 0.025 && [title, el("span", size(node.bytes)), share > 0.2 && place?.line && el("span", plainText(place.line.text))]);
    return node.button;
  }

  function onKey(event, node) {
    const isDrawn = one => one?.button?.isConnected;
    const siblings = node.parent?.children ?? [], at = siblings.indexOf(node);
    const focus = one => () => {
      if (!isDrawn(one)) return;
      for (const button of frames.children) button.tabIndex = button === one.button ? 0 : -1;
      one.button.focus();
    };
    onKeys(event, {
      ArrowUp: focus(node.parent),
      ArrowDown: focus(node.children.find(isDrawn)),
      ArrowLeft: focus(siblings[at - 1]),
      ArrowRight: focus(siblings[at + 1]),
      z: () => zoomAndFocus(node),
      Escape: () => zoomAndFocus(root),
    });
  }

  const noteMoment = addChoice("moment", {
    read: () => moment.value === "live" && "end",
    write: value => (moment.value = value ? "live" : "at_peak", start()),
  });
  const noteFrames = addChoice("frames", {
    read: () => everyFrame.checked && "all",
    write: value => (everyFrame.checked = Boolean(value), start()),
  });
  moment.onchange = () => (start(), noteMoment());
  everyFrame.onchange = () => (start(), noteFrames());
  return { start };
})();
