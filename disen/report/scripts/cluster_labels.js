// The names of the categories, as Plotly annotations at the positions where they concentrate.

const LABEL_GRID_SIZE = 12;
// A cluster of fewer pixels in height would be hidden by a label at its center.
const MIN_COVERED_CLUSTER_HEIGHT = 45;
// In a small graph, a label moves up by at most this many pixels to uncover the nodes.
const MAX_LABEL_SHIFT = 36;

// Returns the points of `group` in the grid cell with most of them, among those where it is enriched.
function findDensestCell(group, getCell, totals) {
  const frequency = group.indices.length / ids.length;
  const minFraction = Math.max(0.35, Math.min(2 * frequency, (1 + frequency) / 2));
  const cells = [...Map.groupBy(group.indices, getCell)]
    .filter(([cell, indices]) => indices.length > minFraction * totals.get(cell).length);
  return cells.reduce((best, [, indices]) => (indices.length > best.length ? indices : best), []);
}

// `side` is the size of the whole layout in pixels.
function createClusterLabels(side) {
  if (!getElement("labels").checked) return [];
  const { x, y, bounds } = state.layout;
  const [scale, fontSize] = [side / bounds.extent, side < 450 ? 10 : 12];
  const gridSize = Math.min(LABEL_GRID_SIZE, Math.sqrt(ids.length) / 2);
  const getBin = (offset) => Math.floor((gridSize * offset) / bounds.extent);
  const getCell = (index) => getBin(x[index] - bounds.x[0]) + 2 * LABEL_GRID_SIZE * getBin(y[index] - bounds.y[0]);
  const groups = state.groups.filter((group) => group.abbreviation && !group.isHidden);
  const totals = Map.groupBy(groups.flatMap((group) => group.indices), getCell);
  const labels = [];
  for (const group of groups.sort((a, b) => b.indices.length - a.indices.length)) {
    const indices = findDensestCell(group, getCell, totals);
    // A category that is spread over the whole layout has no position to label.
    if (indices.length < group.indices.length / 30) continue;
    const getMean = (values) => indices.reduce((sum, index) => sum + values[index], 0) / indices.length;
    const [bottom, top] = getRange(indices.map((index) => y[index]));
    const isAbove = ids.length <= MAX_POINTS_WITH_IDS || scale * (top - bottom) < MIN_COVERED_CLUSTER_HEIGHT;
    const label = {
      x: getMean(x), y: isAbove ? top : getMean(y), yshift: isAbove ? 1.3 * fontSize : 0,
      pixelWidth: 0.6 * fontSize * group.abbreviation.length + 10, group,
    };
    const coversPoint = (_, index) =>
      scale * Math.abs(x[index] - label.x) < label.pixelWidth / 2 + fontSize &&
      Math.abs(scale * (y[index] - label.y) - label.yshift) < 1.2 * fontSize;
    while (ids.length <= MAX_POINTS_WITH_IDS && label.yshift < MAX_LABEL_SHIFT && ids.some(coversPoint)) label.yshift += 2;
    const overlaps = (other) =>
      scale * Math.abs(other.x - label.x) < (other.pixelWidth + label.pixelWidth) / 2 &&
      Math.abs(scale * (other.y - label.y) + other.yshift - label.yshift) < fontSize + 8;
    if (!labels.some(overlaps)) labels.push(label);
  }
  return labels.map(({ group, pixelWidth, ...position }) => ({
    ...position, text: escapeMarkup(group.abbreviation), showarrow: false, borderpad: 1,
    font: { size: fontSize }, bgcolor: "rgba(255,255,255,0.85)", bordercolor: group.color,
  }));
}
