// Allocated and reserved bytes over the run. A point is [event number, allocated, reserved, place], and then
// [seconds, optimizer steps finished, phase], unless it is from a snapshot.

const timeline = (() => {
  const MARGIN = { left: 64, right: 10, top: 20, bottom: 22 };
  const SNAP = 4;  // pixels within which the pointer takes the highest point, so that a spike can be hit
  const chart = byId("chart"), fromZero = byId("timeline-zero"), reset = byId("timeline-reset");
  let points, first, last, current, dragStart, x, y, cursor, selection;

  const summit = () => points.reduce((best, point, at) => point[1] > points[best][1] ? at : best, 0);

  function start() {
    points = view.device?.points ?? [];
    byId("timeline").hidden = points.length < 2;
    if (points.length < 2) return;
    const stretch = view.device.events_per_stretch;
    byId("thinned").textContent = stretch > 1 ? `Thinned: of each ${count(stretch)} events, the highest and the lowest are drawn.` : "";
    current = summit();
    // Weights that were there all along would flatten everything else.
    fromZero.checked = points.some(point => point[1] < 0.6 * points[current][1]);
    showStretch(0, points.length - 1);
  }

  // It is named by its events, and not by its points, which thinning may change.
  const noteZoom = addChoice("zoom", {
    isOfView: true,
    read: () => points?.length > 1 && !reset.hidden && `${points[first][0]}-${points[last][0]}`,
    write: value => {
      const [begin, end] = (value ?? "").split("-").map(Number);
      const [from, to] = [points.findLastIndex(point => point[0] <= begin), points.findIndex(point => point[0] >= end)];
      if (points.length > 1) showStretch(...to > from ? [from, to] : [0, points.length - 1]);
    },
  });

  function zoom(from, to) {
    showStretch(from, to);
    noteZoom();
  }

  function showStretch(from, to) {
    [first, last] = [Math.max(from, 0), Math.min(to, points.length - 1)];
    current = Math.min(Math.max(current, first), last);
    reset.hidden = last - first === points.length - 1;
    chart.setAttribute("aria-valuemin", points[first][0]);
    chart.setAttribute("aria-valuemax", points[last][0]);
    chart.setAttribute("aria-valuenow", points[current][0]);
    draw();
  }

  // Round values between two others.
  function ticks(low, high, wanted, scale = 1) {
    const rough = Math.max((high - low) / wanted, 1) / scale, power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find(factor => factor * power >= rough) * power * scale;
    const values = [];
    for (let at = Math.ceil(low / step); at * step <= high; at++) values.push(at * step);
    return values;
  }

  function draw() {
    if (points.length < 2) return;
    const shown = points.slice(first, last + 1);
    const right = chart.clientWidth - MARGIN.right, bottom = chart.clientHeight - MARGIN.bottom;
    const high = largest(shown.map(point => Math.max(point[1], point[2]))) || 1;
    const lowest = shown.reduce((least, point) => Math.min(least, point[1]), high);
    const low = fromZero.checked ? 0 : Math.max(lowest - Math.max((high - lowest) / 12, 1), 0);
    const [unit, scale] = unitFor(high);
    const labels = ticks(low, high, 5, scale).map(bytes => [bytes, bytes ? `${Number((bytes / scale).toPrecision(10))} ${unit}` : "0"]);
    MARGIN.left = Math.max(64, 12 + 6.5 * largest(labels.map(([, label]) => label.length)));
    const [begin, end] = [shown[0][0], shown.at(-1)[0]];
    x = event => MARGIN.left + (right - MARGIN.left) * (event - begin) / (end - begin || 1);
    y = bytes => bottom - (bottom - MARGIN.top) * (bytes - low) / (high - low);

    function series(field, name) {
      // Where thinning left events out, a step would claim that the level held until the next point.
      const steps = shown.map((point, at) => {
        const isThinned = name === "allocated" && point[0] - shown[at - 1]?.[0] > 2;
        const [across, down] = [x(point[0]).toFixed(1), y(point[field]).toFixed(1)];
        return isThinned ? `L${across},${down}` : `H${across}V${down}`;
      }).join("");
      const edge = `M${MARGIN.left},${y(shown[0][field])}${steps}`;
      return shape("g", { class: name },
        shape("path", { class: "area", d: `${edge}V${bottom}H${MARGIN.left}Z` }), shape("path", { class: "edge", d: edge }));
    }

    const levels = labels.map(([bytes, label]) => [
      shape("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(bytes), y2: y(bytes) }),
      shape("text", { class: "level", x: MARGIN.left - 8, y: y(bytes) + 4, "text-anchor": "end" }, label),
    ]);
    const events = ticks(begin, end, right / 190).filter(event => x(event) < right - 190).map(event =>
      shape("text", { class: "time", x: x(event), y: bottom + 16 }, timeOf(points[pointAt(x(event), 0)]) ?? count(event)));
    cursor = shape("g", { class: "cursor", visibility: "hidden" },
      shape("line", { y1: MARGIN.top, y2: bottom }), shape("circle", { r: 4 }));
    selection = shape("rect", { class: "selection", y: MARGIN.top, height: bottom - MARGIN.top });
    show(chart, shape("svg", { "aria-hidden": true }, phaseBands(shown, bottom), levels, events,
      shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "spaced by allocator events"),
      series(2, "reserved"), series(1, "allocated"), summitMark(right), selection, cursor));
  }

  const timeOf = ([, , , , seconds, steps], options) => seconds === undefined ? null : `${clock(seconds, options)}${steps ? `, step ${count(steps)}` : ""}`;

  // Thinning keeps highs and lows, which may all fall in one phase of each step. So a thinned run gets a band only where
  // several points share a phase and a step, and a backward pass's only if forward passes show too.
  function phaseBands(shown, bottom) {
    const isThinned = view.device.events_per_stretch > 1, outlines = new Map();
    const isSame = (one, other) => one[5] === other[5] && one[6] === other[6];
    for (let from = 0, to = 1; from < shown.length; from = to++) {
      const phase = shown[from][6];
      while (to < shown.length && isSame(shown[to], shown[from])) to++;
      if (!phase || (isThinned && to - from < 3)) continue;
      const [left, right] = [x(shown[from][0]), x((shown[to] ?? shown[to - 1])[0])];
      outlines.set(phase, `${outlines.get(phase) ?? ""}M${left.toFixed(1)},${MARGIN.top}H${right.toFixed(1)}V${bottom}H${left.toFixed(1)}Z`);
    }
    if (isThinned && !points.some(point => point[6] === "forward")) outlines.delete("backward");
    show(byId("phases"), [...outlines.keys()].map(phase => colourKey(`phase-${phase}`, phase)));
    return [...outlines].map(([phase, d]) => shape("path", { class: `band phase-${phase}`, d }));
  }

  function summitMark(right) {
    const at = summit(), [event, bytes, reserved] = points[at];
    if (at < first || at > last || bytes !== view.device.peak) return null;
    const anchor = x(event) > right - 60 ? "end" : x(event) < MARGIN.left + 60 ? "start" : "middle";
    const clear = y(bytes) - y(reserved) < 24 ? Math.min(y(reserved) - 6, y(bytes) - 9) : y(bytes) - 9;  // of the reserve's line
    return [
      shape("text", { class: "summit", x: x(event), y: clear, "text-anchor": anchor }, `Peak ${size(bytes)}`),
      shape("circle", { class: "summit", cx: x(event), cy: y(bytes), r: 4.5 }),
    ];
  }

  // A level lasts until the next event, so away from any point it is the last one before.
  function pointAt(pixel, snap = SNAP) {
    let before = first, near = null;
    for (let at = first; at <= last; at++) {
      const distance = x(points[at][0]) - pixel;
      if (distance <= 0) before = at;
      if (Math.abs(distance) <= snap && (near === null || points[at][1] > points[near][1])) near = at;
    }
    return near ?? before;
  }

  function moveTo(at) {
    current = Math.min(Math.max(at, first), last);
    const [event, allocated, reserved, index, , , phase] = points[current], place = placeAt(index);
    const box = chart.getBoundingClientRect();
    cursor.setAttribute("visibility", "visible");
    cursor.setAttribute("transform", `translate(${x(event)})`);
    cursor.lastChild.setAttribute("cy", y(allocated));
    chart.setAttribute("aria-valuenow", event);
    chart.setAttribute("aria-valuetext", `${size(allocated)} allocated${place ? ` at ${longLabel(place)}` : ""}`);
    showTip(box.left + x(event), box.top + y(allocated),
      el("div", el("b", size(allocated)), ` allocated, ${size(reserved)} reserved`),
      phase && el("div.where", `${phase}, at ${timeOf(points[current], { withDate: true })}`), describePlace(place));
  }

  function leave() {
    cursor.setAttribute("visibility", "hidden");
    hideTip();
  }

  function zoomBy(factor) {
    const reach = Math.max(Math.round((last - first) * factor / 2), 2);
    zoom(current - reach, current + reach);
    moveTo(current);
  }

  const openCurrent = () => goTo(placeAt(points[current][3])?.line);
  const pixelOf = event => event.clientX - chart.getBoundingClientRect().left;

  chart.onpointerdown = event => {
    if (event.button) return;
    dragStart = pixelOf(event);
    chart.setPointerCapture(event.pointerId);
  };
  chart.onpointermove = event => {
    const pixel = pixelOf(event);
    moveTo(pointAt(pixel));
    if (dragStart === undefined) return;
    selection.setAttribute("x", Math.min(dragStart, pixel));
    selection.setAttribute("width", Math.abs(pixel - dragStart));
  };
  chart.onpointerup = event => {
    if (dragStart === undefined) return;
    const [from, to] = [dragStart, pixelOf(event)].sort((one, other) => one - other);
    chart.onpointercancel();
    current = pointAt(pixelOf(event));
    if (to - from <= 2 * SNAP) return openCurrent();
    const left = Math.min(pointAt(from, 0), last - 1);
    zoom(left, Math.min(pointAt(to, 0) + 1, last));
  };
  chart.onpointercancel = () => {
    dragStart = undefined;
    selection.setAttribute("width", 0);
  };
  chart.onpointerleave = chart.onblur = leave;
  chart.onkeydown = event => {
    const stride = event.shiftKey ? Math.ceil((last - first) / 20) : 1;
    onKeys(event, {
      ArrowLeft: () => moveTo(current - stride),
      ArrowRight: () => moveTo(current + stride),
      Home: () => moveTo(first),
      End: () => moveTo(last),
      p: () => moveTo(summit()),
      "+": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      Escape: reset.onclick,
      Enter: openCurrent,
    });
  };
  chart.onkeyup = event => event.key === "Tab" && moveTo(current);
  reset.onclick = () => zoom(0, points.length - 1);
  fromZero.onchange = draw;
  new ResizeObserver(draw).observe(chart);  // a scroll bar that appears narrows it too
  return { start };
})();
