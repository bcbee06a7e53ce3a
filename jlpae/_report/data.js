// The rows that points.py packed, and what can be computed from them. Nothing here touches the page.

const ARRAY_TYPES = { "<f8": Float64Array, "<i4": Int32Array };
const FORMULA_START = /^(\s*[=+\-@]|[\t\r])/; // what makes a spreadsheet run a cell

/** Put a typed array in place of each packed one, at any depth of the parsed JSON. */
async function unpackAll(node) {
  if (node?.packed) return unpack(node);
  if (typeof node !== "object" || node === null || typeof node[0] === "string") return node;
  for (const key of Object.keys(node)) node[key] = await unpackAll(node[key]);
  return node;
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text); // many times faster
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
}

async function unpack({ dtype, packed }) {
  const stream = new Response(fromBase64(packed)).body.pipeThrough(new DecompressionStream("deflate"));
  return new ARRAY_TYPES[dtype](await new Response(stream).arrayBuffer());
}

/** A row's entry in a column: text, a number, or null if it has none. */
function entry(column, row) {
  if (column.texts) return column.texts[column.codes[row]] ?? null;
  return Number.isNaN(column.values[row]) ? null : column.values[row];
}

/** Limits for a colour scale that a few outliers do not stretch. */
function colorRange(values) {
  const sorted = values.filter(Number.isFinite).sort();
  const at = (share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0;
  return at(0.01) < at(0.99) ? [at(0.01), at(0.99)] : [at(0), at(1)];
}

/** Feature j of the rows for which `places` holds a position, or of all n rows. */
function featureValues({ starts, rows, values }, j, n, places = null) {
  const found = new Float64Array(n);
  for (let k = starts[j]; k < starts[j + 1]; k++) {
    const place = places ? places[rows[k]] : rows[k];
    if (place >= 0) found[place] = values[k];
  }
  return found;
}

/**
 * As `model.contrast`: [name, AUC, mean inside, mean outside, j] for each feature j, the most raised
 * first. A feature's values come in rising order and without its zeros, so one pass counts the pairs
 * of each batch in which the selected row is the higher.
 */
function contrast({ names, starts, rows, values, batches }, mask) {
  const sizes = []; // of each batch; all pairs of figures are [outside, inside]
  mask.forEach((side, row) => (sizes[batches[row]] ??= [0, 0])[side]++);
  const weights = sizes.map(([outside, inside]) => (outside * inside) / (outside + inside));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  if (!total) return contrast({ names, starts, rows, values, batches: new Int32Array(mask.length) }, mask);
  const found = names.map((name, j) => {
    const tallies = sizes.map((size) => ({ sums: [0, 0], zeros: [...size], tied: [0, 0], lower: 0, wins: 0 }));
    for (let k = starts[j]; k < starts[j + 1]; k++) tallies[batches[rows[k]]].zeros[mask[rows[k]]]--;
    for (let k = starts[j]; k < starts[j + 1]; k++) {
      const tally = tallies[batches[rows[k]]];
      const side = mask[rows[k]];
      if (values[k] !== tally.value) {
        tally.lower += tally.tied[0]; // outside rows so far
        tally.tied.fill(0);
        tally.value = values[k];
      }
      const overZeros = side === Number(values[k] > 0) ? tally.zeros[1 - side] : 0;
      tally.wins += side * tally.lower + tally.tied[1 - side] / 2 + overZeros;
      tally.tied[side]++;
      tally.sums[side] += values[k];
    }
    const figures = [0, 0, 0];
    tallies.forEach(({ sums, zeros, wins }, batch) => {
      if (!weights[batch]) return;
      const [outside, inside] = sizes[batch];
      const own = [(wins + (zeros[0] * zeros[1]) / 2) / (inside * outside), sums[1] / inside, sums[0] / outside];
      own.forEach((figure, i) => (figures[i] += (weights[batch] / total) * figure));
    });
    return [name, ...figures, j];
  });
  return found.sort((a, b) => b[1] - a[1]);
}

/** The lines of a CSV file. Each column has a `name`, and a function `at` of a row's position. */
function csvLines(columns, count) {
  const taken = new Set();
  const header = columns.map(({ name }) => {
    let own = name;
    for (let copy = 2; taken.has(own); copy++) own = `${name}_${copy}`;
    taken.add(own);
    return csvCell(own);
  });
  const lines = Array.from({ length: count }, (_, i) => columns.map(({ at }) => csvCell(at(i))).join());
  return [header.join(), ...lines].map((line) => `${line}\r\n`);
}

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const isFormula = FORMULA_START.test(value) && !(value.trim() && Number.isFinite(Number(value)));
  const text = isFormula ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
