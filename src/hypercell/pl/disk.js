// The interactive Poincaré disk. Users' text only ever goes into textContent.

const array = (Type, view) => new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
const times = ([a, b], [c, d]) => [a * c - b * d, a * d + b * c];
const plus = ([a, b], [c, d]) => [a + c, b + d];
const conjugate = ([a, b]) => [a, -b];

// An isometry [a, b] is z ↦ (a z + b) / (b̄ z + ā).
const STILL = [[1, 0], [0, 0]];
const compose = ([a, b], [c, d]) => [plus(times(a, c), times(b, conjugate(d))), plus(times(a, d), times(b, conjugate(c)))];
const carry = (from, to) => compose([[1, 0], to], [[1, 0], [-from[0], -from[1]]]);

function add(parent, tag, css, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.style.cssText = css;
  element.textContent = text;
  return element;
}

function render({ model, el }) {
  const [points, values] = ["points", "values"].map((name) => array(Float32Array, model.get(name)));
  const [colors, order] = ["colors", "order"].map((name) => array(Uint32Array, model.get(name)));
  const n = order.length, css = model.get("pixels"), size = Math.round(css * Math.min(devicePixelRatio, 2));
  const half = size / 2, radius = half - 8, dot = Math.round(Math.min(6, Math.max(1, size / 3 / Math.sqrt(n))));

  const root = add(el, "div", "position:relative;display:flex;gap:12px;font:12px sans-serif");
  const canvas = add(root, "canvas", `width:${css}px;height:${css}px;background:white;cursor:grab;touch-action:none`);
  const legend = add(root, "div", `max-height:${css}px;overflow:auto`);
  const tip = add(root, "div", "position:absolute;pointer-events:none;white-space:pre;background:#fffe;color:black");
  for (const [text, color] of model.get("legend")) {
    add(legend, "div", "border-left:12px solid;padding-left:4px;margin:2px", text).style.borderLeftColor = color;
  }
  canvas.width = canvas.height = size;
  const context = canvas.getContext("2d"), image = context.createImageData(size, size);
  const pixels = new Uint32Array(image.data.buffer), xs = new Float32Array(n), ys = new Float32Array(n);
  let view = STILL, grab = null, lasso = null, chosen = null, pending = false;

  function draw() {
    pending = false;
    const [[ar, ai], [br, bi]] = view;
    pixels.fill(0);
    for (const i of order) {
      const x = points[2 * i], y = points[2 * i + 1];
      const nr = ar * x - ai * y + br, ni = ar * y + ai * x + bi, dr = br * x + bi * y + ar, di = br * y - bi * x - ai;
      const scale = radius / (dr * dr + di * di);
      xs[i] = half + (nr * dr + ni * di) * scale;
      ys[i] = half - (ni * dr - nr * di) * scale;
      const color = !chosen || chosen[i] ? colors[i] : (colors[i] & 0xffffff) | 0x28000000;
      const corner = Math.round(ys[i] - dot / 2) * size + Math.round(xs[i] - dot / 2);
      for (let row = 0; row < dot; row++) for (let k = 0; k < dot; k++) pixels[corner + row * size + k] = color;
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
  const at = (event) => [event.offsetX * (size / css), event.offsetY * (size / css)];
  function inDisk(event) {
    const [x, y] = at(event), shrink = Math.max(radius, Math.hypot(x - half, y - half) / 0.98);
    return [(x - half) / shrink, (half - y) / shrink];
  }

  function describe(event) {
    const [x, y] = at(event);
    let best = -1, least = (dot + 5) ** 2;
    for (let i = 0; i < n; i++) {
      const square = (xs[i] - x) ** 2 + (ys[i] - y) ** 2;
      if (square < least) [best, least] = [i, square];
    }
    const line = ([name, labels], column) => {
      const value = values[column * n + best];
      return `${name}: ${labels ? (labels[value] ?? "NA") : +value.toPrecision(4)}`;
    };
    tip.textContent = best < 0 ? "" : [model.get("names")[best], ...model.get("columns").map(line)].join("\n");
    Object.assign(tip.style, { left: `${event.offsetX + 12}px`, top: `${event.offsetY + 12}px` });
  }

  function select() {
    context.clearRect(0, 0, size, size);
    context.fill(lasso); // the browser fills the outline faster than each cell could be tested against it
    const mask = context.getImageData(0, 0, size, size).data;
    const cells = order.filter((i) => mask[4 * (Math.floor(ys[i]) * size + Math.floor(xs[i])) + 3] > 127);
    model.set("lassoed", new DataView(cells.buffer));
    model.save_changes();
  }
  function highlight() {
    const cells = array(Uint32Array, model.get("lassoed"));
    chosen = cells.length ? new Uint8Array(n) : null;
    for (const i of cells) chosen[i] = 1;
    redraw();
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    tip.textContent = "";
    if (event.shiftKey) (lasso = new Path2D()).moveTo(...at(event));
    else grab = { from: inDisk(event), view };
  };
  canvas.onpointermove = (event) => {
    if (lasso) lasso.lineTo(...at(event));
    else if (grab) view = compose(carry(grab.from, inDisk(event)), grab.view);
    else return describe(event);
    redraw();
  };
  canvas.onpointerup = () => {
    if (lasso) select();
    grab = lasso = null;
    redraw();
  };
  canvas.onpointerleave = () => (tip.textContent = "");
  canvas.ondblclick = () => ((view = STILL), redraw());
  model.on("change:lassoed", highlight);
  highlight();
}

export default { render };
