// The picture of the map. Dots are blended straight into a canvas's pixels: that draws 200,000 of
// them in a moment and in any order, and needs no WebGL.

const PADDING = 12; // all lengths on the screen are in CSS pixels
const REACH = 16; // how near a pointer must come to read a row
const KEY_STEP = 10; // the least that an arrow key advances
const OPACITY = 0.85;
const PALE = 0.78; // the share of white in a row that is not selected
const GREY = 0x606060;
const INK = "#1f2328";
const FONT = "13px system-ui, sans-serif";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class MapView {
  colors = null; // 0xRRGGBB for each row
  mask = null; // 1 for each selected row; null if nothing is selected
  fades = false; // whether the other rows keep their hue, which suits a scale but not classes
  marked = -1; // the row that is being read
  outline = []; // the corners of a lasso that is being drawn

  /** Rows outside `box` are wild: they are drawn on its edge, in a triangle. */
  constructor(canvas, xs, ys, box, equalAxes) {
    Object.assign(this, { canvas, box, equalAxes, n: xs.length });
    this.xs = xs.map((x) => clamp(x, box[0][0], box[1][0]));
    this.ys = ys.map((y) => clamp(y, box[0][1], box[1][1]));
    this.wild = [...xs.keys()].filter((i) => xs[i] !== this.xs[i] || ys[i] !== this.ys[i]);
    this.order = shuffled(this.n); // so that no class is painted over another
    this.reset();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  reset() {
    this.zoom = 1;
    this.centre = [0, 1].map((axis) => (this.box[0][axis] + this.box[1][axis]) / 2);
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** Pixels for one unit of the map, to the right and downwards. */
  get scale() {
    const [x, y] = this.size.map(
      (length, axis) => (this.zoom * (length - 2 * PADDING)) / (this.box[1][axis] - this.box[0][axis]),
    );
    return this.equalAxes ? [Math.min(x, y), -Math.min(x, y)] : [x, -y];
  }

  /** Functions from a row to its x and its y on the screen. */
  get screen() {
    const { size, scale, centre } = this;
    return [this.xs, this.ys].map(
      (values, axis) => (row) => size[axis] / 2 + (values[row] - centre[axis]) * scale[axis],
    );
  }

  position(row) {
    return this.screen.map((at) => at(row));
  }

  move(step) {
    const { scale } = this;
    this.centre = this.centre.map((value, axis) => value - step[axis] / scale[axis]);
  }

  /** The point `fixed` of the screen stays where it is. */
  zoomBy(factor, fixed = this.size.map((length) => length / 2)) {
    const offset = fixed.map((value, axis) => value - this.size[axis] / 2);
    this.move(offset.map((value) => -value));
    this.zoom = clamp(this.zoom * factor, 0.5, 1e6);
    this.move(offset);
  }

  /** The row nearest to a point of the screen, or -1. Pale rows cannot be read. */
  nearest([x, y], reach = REACH, allows = () => true) {
    const [xAt, yAt] = this.screen;
    let [best, least] = [-1, reach ** 2];
    for (let row = 0; row < this.n; row++) {
      if (this.mask && !this.mask[row]) continue;
      const [dx, dy] = [xAt(row) - x, yAt(row) - y];
      if (dx * dx + dy * dy < least && allows(dx, dy)) [best, least] = [row, dx * dx + dy * dy];
    }
    return best;
  }

  /** The next row in a direction from the marked one. The map follows if it is out of sight. */
  step([right, down]) {
    const middle = this.size.map((length) => length / 2);
    if (this.marked < 0) return this.nearest(middle, Infinity);
    const isAhead = (dx, dy) => dx * right + dy * down >= KEY_STEP;
    const row = this.nearest(this.position(this.marked), Infinity, isAhead);
    if (row < 0) return this.marked;
    const at = this.position(row);
    this.move(at.map((value, axis) => clamp(value, PADDING, this.size[axis] - PADDING) - value));
    return row;
  }

  /** A mask of the rows inside a polygon on the screen. */
  enclosed(corners) {
    // Edges are sorted into the lines of pixels that they cross, so that a row meets just a few.
    const edgesAt = new Map();
    corners.forEach((a, i) => {
      const b = corners[(i + 1) % corners.length];
      for (let line = Math.floor(Math.min(a[1], b[1])); line <= Math.max(a[1], b[1]); line++) {
        edgesAt.set(line, [...(edgesAt.get(line) ?? []), [...a, ...b]]);
      }
    });
    const [xAt, yAt] = this.screen;
    return new Uint8Array(this.n).map((isInside, row) => {
      const [x, y] = [xAt(row), yAt(row)];
      for (const [x0, y0, x1, y1] of edgesAt.get(Math.floor(y)) ?? []) {
        if (y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)) isInside ^= 1;
      }
      return isInside;
    });
  }

  draw() {
    if (!this.colors || !this.size[0]) return;
    const density = Math.min(devicePixelRatio, 2);
    this.image = this.render(density);
    [this.canvas.width, this.canvas.height] = [this.image.width, this.image.height];
    this.drawMarks();
  }

  /** The lasso and the ring around the marked row, which change more often than the dots. */
  drawMarks() {
    const pen = this.canvas.getContext("2d");
    pen.resetTransform();
    pen.drawImage(this.image, 0, 0);
    pen.scale(this.canvas.width / this.size[0], this.canvas.height / this.size[1]);
    Object.assign(pen, { strokeStyle: INK, lineWidth: 1.5 });
    pen.beginPath();
    if (this.marked >= 0) pen.arc(...this.position(this.marked), 7, 0, 2 * Math.PI);
    else this.outline.forEach((corner) => pen.lineTo(...corner));
    pen.closePath();
    pen.stroke();
  }

  /** The view on a new canvas, with `density` pixels for each CSS pixel. */
  render(density) {
    const [width, height] = this.size.map((length) => Math.round(length * density));
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    const pen = canvas.getContext("2d");
    pen.putImageData(this.dots(width, height, density), 0, 0);
    pen.scale(density, density);
    Object.assign(pen, { strokeStyle: INK, fillStyle: INK, font: FONT });
    for (const [x, y] of this.wild.map((row) => this.position(row))) {
      pen.stroke(new Path2D(`M${x},${y - 10} l9,15 h-18 z`));
    }
    const unit = 10 ** Math.floor(Math.log10(150 / this.scale[0]));
    pen.fillRect(PADDING, this.size[1] - 8, unit * this.scale[0], 2);
    pen.fillText(`${Number(unit.toPrecision(1))}`, PADDING, this.size[1] - 12);
    return canvas;
  }

  dots(width, height, density) {
    const image = new ImageData(width, height);
    const pixels = image.data.fill(255);
    const radius = clamp((0.2 * Math.min(...this.size) * Math.sqrt(this.zoom)) / Math.sqrt(this.n), 0.9, 4);
    const { offsets, cover, margin } = disc(radius * density, width);
    const [xAt, yAt] = this.screen;
    for (const isPale of this.mask ? [true, false] : [false]) {
      const shade = (value) => (isPale ? value + PALE * (255 - value) : value);
      for (const row of this.order) {
        if (this.mask && !this.mask[row] !== isPale) continue;
        const x = Math.round(xAt(row) * density);
        const y = Math.round(yAt(row) * density);
        if (x < margin || x >= width - margin || y < margin || y >= height - margin) continue;
        const color = isPale && !this.fades ? GREY : this.colors[row];
        const red = shade(color >> 16), green = shade((color >> 8) & 255), blue = shade(color & 255);
        for (let k = 0; k < offsets.length; k++) {
          const at = 4 * (y * width + x + offsets[k]);
          pixels[at] += cover[k] * (red - pixels[at]);
          pixels[at + 1] += cover[k] * (green - pixels[at + 1]);
          pixels[at + 2] += cover[k] * (blue - pixels[at + 2]);
        }
      }
    }
    return image;
  }
}

/** The pixels of a dot with a soft edge, as offsets from its middle, and how far it covers each. */
function disc(radius, width) {
  const found = { offsets: [], cover: [], margin: Math.ceil(radius) };
  for (let y = -found.margin; y <= found.margin; y++) {
    for (let x = -found.margin; x <= found.margin; x++) {
      const share = clamp(radius + 0.5 - Math.hypot(x, y), 0, 1);
      if (!share) continue;
      found.offsets.push(y * width + x);
      found.cover.push(OPACITY * share);
    }
  }
  return found;
}

/** 0 to n - 1 in a random order that is the same at each visit. */
function shuffled(n) {
  const order = new Int32Array(n).map((_, i) => i);
  for (let i = n - 1, seed = 1; i > 0; i--) {
    seed = (seed * 48271) % 2147483647;
    const j = seed % (i + 1);
    [order[i], order[j]] = [order[j], order[i]];
  }
  return order;
}
