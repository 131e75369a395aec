// The marks of the node-link diagram in one view, as Plotly traces.
// A view has the ranges `x` and `y` in data units, and a `width` and a `height` in pixels.

// Edges are drawn until either limit is reached. The length is in pixels.
const MAX_DRAWN_EDGES = 12000;
const MAX_TOTAL_EDGE_LENGTH = 1000000;
const MAX_POINTS_WITH_IDS = 100;
const MAX_DRAWN_ID_LENGTH = 16;
const ID_FONT = { size: 10, color: "#414b59" };
// In pixels, and as fractions of the edge.
const MAX_ARROW_LENGTH = 9;
const MAX_ARROW_FRACTION = 0.3;
const ARROW_POSITION = 0.7;
// In a small graph, each relation bends by a multiple of this, so that parallel edges are visible.
const BEND_STEP = 0.012;
const MAX_BENT_EDGES = 2000;
const UNSELECTED_OPACITY = 0.15;
const POINTS_PER_PASS = 1000;
const MAX_PASS_COUNT = 24;

const getPixelsPerUnit = (view) => view.width / (view.x[1] - view.x[0]);

// Returns a function of a node index.
function createVisibilityTest({ x: [left, right], y: [bottom, top] }) {
  const { x, y } = state.layout;
  return (index) => x[index] >= left && x[index] <= right && y[index] >= bottom && y[index] <= top;
}

function findVisiblePoints(view) {
  const isVisible = createVisibilityTest(view);
  return state.groups.flatMap((group) => (group.isHidden ? [] : group.indices.filter(isVisible)));
}

function createPointTrace(indices, marker) {
  const { x, y } = state.layout;
  return { mode: "markers", x: indices.map((index) => x[index]), y: indices.map((index) => y[index]), marker };
}

// Returns one polyline, in which NaN separates the edges and their arrowheads.
function createEdgeTrace(edgeIndices, view, line, opacity) {
  const { x, y } = state.layout;
  const [lineX, lineY] = [[], []];
  const codes = state.edgeMapping && edges.totalCount <= MAX_BENT_EDGES && getValues(state.edgeMapping);
  const maxArrowLength = MAX_ARROW_LENGTH / getPixelsPerUnit(view);
  for (const edgeIndex of edgeIndices) {
    const [source, target] = [edges.sources[edgeIndex], edges.targets[edgeIndex]];
    const [dx, dy] = [x[target] - x[source], y[target] - y[source]];
    const bend = codes ? BEND_STEP * ((codes[edgeIndex] + 2) % 5 - 2) : 0;
    const tipX = x[source] + ARROW_POSITION * dx - bend * dy;
    const tipY = y[source] + ARROW_POSITION * dy + bend * dx;
    lineX.push(x[source], ...(bend ? [tipX] : []), x[target], NaN);
    lineY.push(y[source], ...(bend ? [tipY] : []), y[target], NaN);
    if (!edges.isDirected) continue;
    const fraction = Math.min(MAX_ARROW_FRACTION, maxArrowLength / Math.hypot(dx, dy));
    lineX.push(tipX - fraction * (dx + dy / 3), tipX, tipX - fraction * (dx - dy / 3), NaN);
    lineY.push(tipY - fraction * (dy - dx / 3), tipY, tipY - fraction * (dy + dx / 3), NaN);
  }
  return { mode: "lines", x: lineX, y: lineY, line: { ...line, simplify: false }, opacity };
}

// Frequent relations are drawn first, so that they do not occlude rare ones.
function groupEdges(edgeIndices) {
  const groups = Map.groupBy(edgeIndices, (edgeIndex) => state.groupByEdge[edgeIndex]);
  return [...groups].filter(([group]) => group && !group.isHidden).sort((a, b) => b[1].length - a[1].length);
}

// The stored edges are in random order, so the first that touch `view` are a sample of those.
function sampleEdges(view) {
  const { x, y } = state.layout;
  const [isVisible, scale] = [createVisibilityTest(view), getPixelsPerUnit(view)];
  const sample = { edgeIndices: [], totalLength: 0, isComplete: true };
  for (let edgeIndex = 0; edgeIndex < state.groupByEdge.length && sample.isComplete; edgeIndex++) {
    const [source, target] = [edges.sources[edgeIndex], edges.targets[edgeIndex]];
    if (!(isVisible(source) || isVisible(target)) || state.groupByEdge[edgeIndex].isHidden) continue;
    sample.isComplete = sample.edgeIndices.length < MAX_DRAWN_EDGES && sample.totalLength < MAX_TOTAL_EDGE_LENGTH;
    if (!sample.isComplete) break;
    sample.edgeIndices.push(edgeIndex);
    sample.totalLength += Math.min(scale * Math.hypot(x[target] - x[source], y[target] - y[source]), view.height);
  }
  return sample;
}

function createSampledEdgeTraces({ edgeIndices, totalLength }, view) {
  const coverage = totalLength / Math.min(view.width, view.height) ** 2;
  const opacity = Math.max(0.08, Math.min(0.6, 0.14 / coverage)) / (state.selectedNode === null ? 1 : 2);
  return groupEdges(edgeIndices).map(([{ color }, indices]) => createEdgeTrace(indices, view, { color, width: 1 }, opacity));
}

// The edges of the selected node, and dashed lines for its predicted edges.
function createSelectionTraces(view) {
  const index = state.selectedNode;
  if (index === null) return [];
  const edgeIndices = findIncidentEdges(index).slice(0, MAX_DRAWN_EDGES);
  const [width, opacity] = edgeIndices.length > 100 ? [1, 0.6] : [1.8, 0.9];
  const traces = groupEdges(edgeIndices).map(([{ color }, indices]) =>
    createEdgeTrace(indices, view, { color: state.edgeMapping ? color : FONT.color, width }, opacity),
  );
  const { x, y } = state.layout;
  for (const { target } of getPredictedEdges(index)) {
    const line = { color: PALETTE[3], width: 1.8, dash: "dash" };
    traces.push({ mode: "lines", x: [x[index], x[target]], y: [y[index], y[target]], line, opacity: 1 });
  }
  return traces;
}

// An id is omitted if it would overlap one of a node with a higher degree.
function createIdTrace(indices, view, markerSize) {
  const { x, y } = state.layout;
  const scale = getPixelsPerUnit(view);
  const shown = [];
  for (const index of indices.toSorted((a, b) => (edges ? edges.degrees[b] - edges.degrees[a] : 0))) {
    const overlaps = (other) =>
      scale * Math.abs(y[index] - y[other]) < ID_FONT.size &&
      scale * Math.abs(x[index] - x[other]) < 0.65 * ID_FONT.size * ids[x[index] < x[other] ? index : other].length;
    if (ids[index].length <= MAX_DRAWN_ID_LENGTH && !shown.some(overlaps)) shown.push(index);
  }
  return {
    mode: "text", x: shown.map((index) => x[index] + (markerSize / 2 + 2) / scale), y: shown.map((index) => y[index]),
    text: shown.map((index) => ids[index]), textposition: "middle right", textfont: ID_FONT,
  };
}

// The fitted points of the layout on which the report's points were projected.
function createReferenceTraces(markerSize) {
  if (!state.layout.reference) return [];
  const { x, y } = state.layout.reference;
  const size = Math.max(2.5, Math.min(markerSize, 250 / Math.sqrt(x.length)));
  return [{ mode: "markers", name: "reference", x, y, marker: { color: "#dfe3e8", size, opacity: 1 } }];
}

// Each pass has a part of every group, the smallest group last. In a single pass, a rare
// class would cover the others wherever points overlap, and seem to be the most frequent.
function createGroupTraces(isIncluded, marker, passCount) {
  const getDepth = (group) => (group.isBackground ? ids.length + 1 : group.indices.length);
  const groups = state.groups.filter((group) => !group.isHidden).sort((a, b) => getDepth(b) - getDepth(a));
  const passes = Array.from({ length: passCount }, () => []);
  for (const { color, indices, isBackground } of groups) {
    const parts = Map.groupBy(indices.filter(isIncluded), (_, rank) => (isBackground ? 0 : rank % passCount));
    for (const [pass, part] of parts) passes[pass].push(createPointTrace(part, { ...marker, color }));
  }
  return passes.flat();
}

// Returns the traces in drawing order. `region` contains `view`, and limits the drawn points.
function createScene(view, region = view) {
  const visibleIndices = findVisiblePoints(view);
  const side = Math.min(view.width, view.height);
  const size = Math.max(2, Math.min(13, side / 45, (0.4 * side) / Math.sqrt(visibleIndices.length)));
  const edgeSample = sampleEdges(view);
  const traces = [...createReferenceTraces(size), ...createSampledEdgeTraces(edgeSample, view)];
  const passCount = Math.ceil(Math.min(visibleIndices.length / POINTS_PER_PASS, MAX_PASS_COUNT)) || 1;
  const lasso = state.lassoIndices && new Set(state.lassoIndices);
  const marker = { size, opacity: 0.9 };
  traces.push(...createGroupTraces(createVisibilityTest(region), lasso ? { size, opacity: UNSELECTED_OPACITY } : marker, passCount));
  if (lasso) traces.push(...createGroupTraces((index) => lasso.has(index), marker, passCount));
  traces.push(...createSelectionTraces(view));
  if (getElement("labels").checked && visibleIndices.length <= MAX_POINTS_WITH_IDS) {
    traces.push(createIdTrace(visibleIndices, view, size));
  }
  const ring = { symbol: "circle-open", size: size + 12, color: "black", opacity: 1, line: { width: 2 } };
  traces.push(createPointTrace(state.highlightedIndices, ring));
  return { traces, visibleIndices, edgeSample };
}
