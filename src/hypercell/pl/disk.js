// The interactive Poincaré disk. Users' text only ever goes into textContent.

const array = (Type, view) => new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
const times = ([a, b], [c, d]) => [a * c - b * d, a * d + b * c];
const plus = ([a, b], [c, d]) => [a + c, b + d];
const conjugate = ([a, b]) => [a, -b];

// An isometry [a, b] is z ↦ (a z + b) / (b̄ z + ā). A view [x, y, angle] turns the disk, and carries 0 to x + iy.
const compose = ([a, b], [c, d]) => [plus(times(a, c), times(b, conjugate(d))), plus(times(a, d), times(b, conjugate(c)))];
const carry = (from, to) => compose([[1, 0], to], [[1, 0], [-from[0], -from[1]]]);
const isometry = ([x, y, angle]) => compose([[1, 0], [x, y]], [[Math.cos(angle / 2), Math.sin(angle / 2)], [0, 0]]);
const asView = ([a, b]) => [...times(a, b).map((v) => v / (a[0] ** 2 + a[1] ** 2)), 2 * Math.atan2(a[1], a[0])];

const RIM = 0.97; // a drag starts and stays inside it: nearer the boundary, one pixel is a very long way
const FARTHEST = 0.9999; // that the centre can be dragged
const spelled = (v) => (Number.isNaN(v) ? "NA" : Math.abs(v) >= 1000 ? String(Math.round(v)) : String(+v.toPrecision(4)));

function add(parent, tag, css, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.style.cssText = css;
  element.textContent = text;
  return element;
}

function build(model, el) {
  const css = model.get("pixels");
  add(el, "style", "", `.${model.get("token")} { display: none !important; }`); // the picture that stands in for the widget
  const root = add(el, "div", "display:flex;flex-wrap:wrap;gap:12px;font:12px sans-serif;user-select:none");
  const left = add(root, "div", `width:${css}px;max-width:100%`);
  const frame = add(left, "div", "position:relative");
  const canvas = add(frame, "canvas", "display:block;width:100%;background:white;cursor:grab;touch-action:none");
  const tip = add(frame, "div", "position:absolute;pointer-events:none;white-space:pre-wrap;overflow-wrap:anywhere");
  tip.style.cssText += "width:max-content;max-width:100%;max-height:100%;overflow:hidden;background:#fffe;color:black";
  tip.role = "tooltip";
  const bar = add(left, "div", "display:flex;flex-wrap:wrap;gap:8px;align-items:center");
  const reset = add(bar, "button", "font:inherit", "Reset");
  const count = add(bar, "span", "font-weight:bold");
  add(bar, "span", "opacity:0.7", "Drag to move, shift-drag to select, hover for values");
  const legend = add(root, "div", `flex:1 1 160px;min-width:0;max-height:${css}px;overflow:auto;overflow-wrap:anywhere`);
  add(legend, "div", "font-weight:bold", model.get("title"));
  const entries = add(legend, "div", model.get("legend").length > 12 ? "columns:130px" : "");
  for (const [text, color] of model.get("legend")) {
    add(entries, "div", "border-left:12px solid;padding-left:4px;margin:2px", text).style.borderLeftColor = color;
  }
  return { canvas, tip, reset, count };
}

function render({ model, el }) {
  const points = array(Float32Array, model.get("points")), values = array(Float64Array, model.get("values"));
  const [colors, order] = ["colors", "order"].map((name) => array(Uint32Array, model.get(name)));
  const n = order.length, size = Math.round(model.get("pixels") * Math.min(devicePixelRatio, 2));
  const half = size / 2, radius = half - 8, dot = Math.round(Math.min(6, Math.max(1, size / 3 / Math.sqrt(n))));
  const { canvas, tip, reset, count } = build(model, el);
  canvas.width = canvas.height = size;
  const context = canvas.getContext("2d"), image = context.createImageData(size, size);
  const pixels = new Uint32Array(image.data.buffer), tops = new Int32Array(size * size);
  const xs = new Float32Array(n), ys = new Float32Array(n);
  let view, grab = null, lasso = null, chosen = null, pending = false;

  function draw() {
    pending = false;
    const [[ar, ai], [br, bi]] = isometry(view);
    pixels.fill(0);
    tops.fill(-1);
    for (const i of order) {
      const x = points[2 * i], y = points[2 * i + 1];
      const nr = ar * x - ai * y + br, ni = ar * y + ai * x + bi, dr = br * x + bi * y + ar, di = br * y - bi * x - ai;
      const scale = radius / (dr * dr + di * di);
      xs[i] = half + (nr * dr + ni * di) * scale;
      ys[i] = half - (ni * dr - nr * di) * scale;
      const color = !chosen || chosen[i] ? colors[i] : (colors[i] & 0xffffff) | 0x28000000;
      const corner = Math.round(ys[i] - dot / 2) * size + Math.round(xs[i] - dot / 2);
      for (let row = corner; row < corner + dot * size; row += size) {
        for (let k = row; k < row + dot; k++) (pixels[k] = color), (tops[k] = i);
      }
    }
    context.putImageData(image, 0, 0);
    for (const distance of [1, 2, 3, Infinity]) {
      context.strokeStyle = distance < Infinity ? "#0002" : "#555";
      context.beginPath();
      context.arc(half, half, radius * Math.tanh(distance / 2), 0, 2 * Math.PI);
      context.stroke();
    }
    if (lasso) context.stroke(lasso);
  }
  const redraw = () => pending || ((pending = true), requestAnimationFrame(draw));
  const at = (event) => [event.offsetX, event.offsetY].map((v) => (v * size) / canvas.clientWidth);
  const inDisk = ([x, y]) => [(x - half) / radius, (half - y) / radius];

  function describe(event) {
    const [x, y] = at(event).map(Math.floor);
    let best = -1, least = Infinity; // the dot on top at the nearest pixel that has one
    for (let dy = -5; dy <= 5; dy++) {
      for (let dx = -5; dx <= 5; dx++) {
        const cell = tops[(y + dy) * size + x + dx];
        if (cell >= 0 && dx * dx + dy * dy < least) [best, least] = [cell, dx * dx + dy * dy];
      }
    }
    const line = ([name, labels], column) => {
      const value = values[column * n + best];
      return `${name}: ${labels ? (labels[value] ?? "NA") : spelled(value)}`;
    };
    tip.textContent = best < 0 ? "" : [model.get("names")[best], ...model.get("columns").map(line)].join("\n");
    const place = (v, length) => `${v + 12 + length > canvas.clientWidth ? Math.max(v - 12 - length, 0) : v + 12}px`;
    Object.assign(tip.style, { left: place(event.offsetX, tip.offsetWidth), top: place(event.offsetY, tip.offsetHeight) });
  }

  function drag(event) {
    const to = inDisk(at(event)), shrink = Math.max(Math.hypot(...to) / RIM, 1);
    const moved = asView(compose(carry(grab.from, to.map((v) => v / shrink)), isometry(grab.view)));
    if (Math.hypot(moved[0], moved[1]) < FARTHEST) view = moved;
  }

  function lassoed() {
    context.clearRect(0, 0, size, size);
    context.fill(lasso); // the browser fills the outline faster than each cell could be tested against it
    const mask = context.getImageData(0, 0, size, size).data;
    return new DataView(order.filter((i) => mask[4 * (Math.floor(ys[i]) * size + Math.floor(xs[i])) + 3] > 127).buffer);
  }

  function send(changes) {
    for (const [name, value] of Object.entries(changes)) model.set(name, value);
    model.save_changes();
  }
  function receive() {
    const cells = array(Uint32Array, model.get("lassoed"));
    chosen = cells.length ? new Uint8Array(n) : null;
    for (const i of cells) chosen[i] = 1;
    count.textContent = `${cells.length} of ${n} cells selected`;
    view = model.get("view");
    redraw();
  }

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    tip.textContent = "";
    if (event.shiftKey) (lasso = new Path2D()).moveTo(...at(event));
    else if (Math.hypot(...inDisk(at(event))) < RIM) grab = { from: inDisk(at(event)), view };
    event.preventDefault(); // no mouse events follow, so a notebook does not select its cells
  };
  canvas.onpointermove = (event) => {
    if (lasso) lasso.lineTo(...at(event));
    else if (grab) drag(event);
    else return describe(event);
    redraw();
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    if (lasso || grab) send(lasso ? { lassoed: lassoed() } : { view });
    grab = lasso = null;
    redraw();
  };
  canvas.onpointerleave = () => (tip.textContent = "");
  canvas.ondblclick = () => send({ view: [0, 0, 0] });
  reset.onclick = () => send({ view: [0, 0, 0], lassoed: new DataView(new ArrayBuffer(0)) });
  for (const name of ["lassoed", "view"]) model.on(`change:${name}`, receive);
  receive();
}

// Runs the disk in a page of its own, with its state in place of a kernel's.
function standAlone(state, arrays) {
  for (const [name, text] of Object.entries(arrays)) {
    state[name] = new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  }
  let listener;
  const model = {
    get: (name) => state[name],
    set: (name, value) => (state[name] = value),
    on: (_, callback) => (listener = callback),
    save_changes: () => listener(),
  };
  render({ model, el: document.body });
}

export default { render };
