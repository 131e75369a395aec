// The page's data and state, and the mapping of values to text and colors.

const PALETTE = [
  "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf",
  "#bcbd22", "#393b79", "#8fb8e8", "#ffbb78", "#88d47a", "#ff9896", "#006d5b", "#ad1a7d",
];
// Distinct from PALETTE, so that a relation is not mistaken for a class.
const EDGE_PALETTE = ["#e6007e", "#00a3a3", "#e0a100", "#3b5bdb", "#6b7280", "#5c940d", "#9c36b5", "#a0522d"];
const COLORMAP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [235, 210, 30]];
const MISSING_COLOR = "#d3d7dd";
const INFREQUENT_COLOR = "#8d949e";
const INFREQUENT_NAME = "infrequent values";
// Continuous values are binned, since single-color traces render far faster than per-point colors.
const COLOR_BIN_COUNT = 24;
// The fraction of each tail that the color range excludes, so that outliers do not compress it.
const CLIPPED_TAIL_FRACTION = 1 / 200;
const FONT = { family: "system-ui, sans-serif", color: "#1c2430" };

const getElement = (id) => document.getElementById(id);
const pageData = JSON.parse(getElement("page-data").textContent);
const { ids, colorMappings } = pageData;
const predictionMappings = colorMappings.slice(0, pageData.predictionMappingCount);
const layouts = pageData.layouts.map(decodeLayout);
const edges = pageData.edges && {
  ...pageData.edges,
  sources: decodeBase64(pageData.edges.sources, Int32Array),
  targets: decodeBase64(pageData.edges.targets, Int32Array),
  degrees: decodeBase64(pageData.edges.degrees, Int32Array),
};
const links = pageData.links && {
  count: pageData.links.count,
  targets: decodeBase64(pageData.links.targets, Int32Array),
  scores: decodeBase64(pageData.links.scores, Float32Array),
};
const state = {
  layout: layouts[0],
  mapping: null,
  groups: [], // sets of points with one color
  edgeMapping: null,
  edgeGroups: [], // sets of edges with one color
  groupByEdge: [], // empty if the edges are hidden
  scene: null, // what the canvas shows
  drawnRegion: null, // the view that the canvas covers
  highlightedIndices: [],
  selectedNode: null,
  lassoIndices: null,
  axisRanges: null,
  uiRevision: 0,
};

function decodeBase64(text, ArrayType) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}

function getRange(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

function decodeLayout(layout) {
  const decodePoints = ({ x, y }) => ({ x: decodeBase64(x, Float32Array), y: decodeBase64(y, Float32Array) });
  const points = decodePoints(layout);
  const reference = layout.name === "embedding" && pageData.reference && decodePoints(pageData.reference);
  const [x, y] = ["x", "y"].map((axis) => getRange([...getRange(points[axis]), ...(reference ? getRange(reference[axis]) : [])]));
  return { ...layout, ...points, reference, bounds: { x, y, extent: Math.max(x[1] - x[0], y[1] - y[0]) || 1 } };
}

// Returns the indices of the stored edges that have `index` as an endpoint.
function findIncidentEdges(index) {
  const edgeIndices = [];
  edges?.sources.forEach((source, edgeIndex) => {
    if (source === index || edges.targets[edgeIndex] === index) edgeIndices.push(edgeIndex);
  });
  return edgeIndices;
}

// Returns the stored recommendations of a link model for one node, the best first.
function getPredictedEdges(index) {
  const offsets = Array.from({ length: links?.count ?? 0 }, (_, rank) => index * links.count + rank);
  return offsets.map((offset) => ({ target: links.targets[offset], score: links.scores[offset] })).filter(({ target }) => target >= 0);
}

// Plotly interprets markup in text, so all of the user's text passes through this function.
function escapeMarkup(text) {
  return text.replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function createElement(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Returns one code or number per point, and caches the decoded array.
function getValues(mapping) {
  if (mapping.values) return mapping.values;
  let values = mapping.codes
    ? decodeBase64(mapping.codes, Int32Array)
    : decodeBase64(mapping.numbers, Float32Array);
  if (mapping.indices !== undefined) {
    const nonzeroValues = values;
    values = new Float32Array(ids.length);
    decodeBase64(mapping.indices, Int32Array).forEach((index, offset) => {
      values[index] = nonzeroValues[offset];
    });
  }
  return (mapping.values = values);
}

function formatNumber(value) {
  return String(Number(value.toPrecision(Math.abs(value) < 10 ? 3 : 7)));
}

function formatValue(mapping, index) {
  const value = getValues(mapping)[index];
  if (!mapping.categories) return Number.isNaN(value) ? "missing" : formatNumber(value);
  return value < 0 ? "missing" : (mapping.categories[value] ?? INFREQUENT_NAME);
}

// Maps a fraction in [0, 1] to a CSS color.
function interpolateColor(fraction) {
  const position = fraction * (COLORMAP.length - 1);
  const lower = Math.min(Math.floor(position), COLORMAP.length - 2);
  const rgb = COLORMAP[lower].map(
    (component, index) => component + (COLORMAP[lower + 1][index] - component) * (position - lower),
  );
  return `rgb(${rgb.map(Math.round).join(",")})`;
}

function getCategoryColor(code, palette) {
  return palette[code] ?? `hsl(${Math.round(code * 137.5) % 360},60%,${35 + (code % 3) * 14}%)`;
}

const createBackgroundGroup = (name, color) => ({ name, color, indices: [], isBackground: true });

function groupByCategory(mapping, palette = PALETTE) {
  const groups = mapping.categories
    .slice(0, mapping.coloredCount)
    .map((name, code) => ({
      name,
      abbreviation: mapping.abbreviations[code],
      color: getCategoryColor(code, palette),
      indices: [],
    }));
  const infrequent = createBackgroundGroup(INFREQUENT_NAME, INFREQUENT_COLOR);
  const missing = createBackgroundGroup("missing", MISSING_COLOR);
  getValues(mapping).forEach((code, index) =>
    (code < 0 ? missing : (groups[code] ?? infrequent)).indices.push(index),
  );
  return [...groups, infrequent, missing].filter((group) => group.indices.length);
}

// Also sets mapping.colorbarLabels.
function groupByColorBin(mapping) {
  const values = getValues(mapping);
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  const tailCount = Math.floor(sorted.length * CLIPPED_TAIL_FRACTION);
  const clippedCount = sorted[tailCount] < sorted.at(-1 - tailCount) ? tailCount : 0;
  const [low, high] = [sorted[clippedCount] ?? 0, sorted.at(-1 - clippedCount) ?? 0];
  mapping.colorbarLabels = [
    (low > sorted[0] ? "≤ " : "") + formatNumber(low),
    (high < sorted.at(-1) ? "≥ " : "") + formatNumber(high),
  ];
  const lastBin = COLOR_BIN_COUNT - 1;
  const groups = Array.from({ length: COLOR_BIN_COUNT }, (_, bin) => ({
    color: interpolateColor(bin / lastBin),
    indices: [],
  }));
  const missing = createBackgroundGroup("missing", MISSING_COLOR);
  values.forEach((value, index) => {
    const bin = Math.round(((value - low) / (high - low || 1)) * lastBin);
    (groups[Math.max(0, Math.min(bin, lastBin))] ?? missing).indices.push(index);
  });
  return [...groups, missing].filter((group) => group.indices.length);
}

const formatCount = (count) => count.toLocaleString("en");

// The mappings that the tooltip, the node panel and the table display.
function getVisibleMappings() {
  return [...new Set([...predictionMappings, ...(state.mapping ? [state.mapping] : [])])];
}

// Returns the id of a point, then a line for each visible mapping.
function describePoint(index) {
  const describe = (mapping) => `${mapping.name}: ${formatValue(mapping, index)}`;
  return [ids[index], ...getVisibleMappings().map(describe)];
}
