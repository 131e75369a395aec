// The interactive view. Plotly has the axes, the gestures and the cluster labels, above a
// canvas with the points and the edges. A gesture moves that canvas, and its end redraws it.

// The canvas extends beyond each side of the view by this fraction, so that a pan reveals points.
const OVERSCAN = 0.3;
const REDRAW_DEBOUNCE_MS = 120;
// In pixels.
const HOVER_RADIUS = 12;
const MAX_CLICK_MOVEMENT = 5;

const [plot, canvas, tooltip] = ["plot", "canvas", "tooltip"].map(getElement);

// `update` has the ranges of a gesture in progress. `plot.layout` can lack an automatic range.
function getView(update = {}) {
  const getAxisRange = (axis) => plot._fullLayout[axis].range.map((value, end) => update[`${axis}.range[${end}]`] ?? value);
  return { x: getAxisRange("xaxis"), y: getAxisRange("yaxis"), width: plot.clientWidth, height: plot.clientHeight };
}

function moveCanvas(update) {
  const [view, region] = [getView(update), state.drawnRegion];
  const scale = getPixelsPerUnit(view);
  const [left, top] = [scale * (region.x[0] - view.x[0]), scale * (view.y[1] - region.y[1])];
  canvas.style.transform = `translate(${left}px, ${top}px) scale(${scale / getPixelsPerUnit(region)})`;
}

function describeEdgeSample({ edgeIndices, isComplete }) {
  if (!state.groupByEdge.length || (isComplete && edges.sources.length === edges.totalCount)) return "";
  return `${formatCount(edgeIndices.length)} of the ${formatCount(edges.totalCount)} edges are drawn; zoom in for others.`;
}

function redrawCanvas() {
  const view = getView();
  const extend = ([low, high]) => [low - OVERSCAN * (high - low), high + OVERSCAN * (high - low)];
  const [width, height] = [view.width, view.height].map((size) => (1 + 2 * OVERSCAN) * size);
  state.drawnRegion = { x: extend(view.x), y: extend(view.y), width, height };
  state.scene = createScene(view, state.drawnRegion);
  drawTraces(canvas, state.scene.traces, state.drawnRegion, devicePixelRatio);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  moveCanvas();
  getElement("edge-status").textContent = describeEdgeSample(state.scene.edgeSample);
}

async function renderPlot() {
  // Two invisible corners give Plotly the extent to which a double click resets the view.
  const corners = { ...state.layout.bounds, mode: "markers", marker: { size: 20, opacity: 0 } };
  const createAxis = (range) => ({ visible: false, ...(range && { range: [...range] }) });
  const layout = {
    font: FONT,
    margin: { l: 0, r: 0, t: 0, b: 0 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    xaxis: createAxis(state.axisRanges?.x),
    yaxis: { ...createAxis(state.axisRanges?.y), scaleanchor: "x" },
    annotations: createClusterLabels(Math.min(plot.clientWidth, plot.clientHeight)),
    selections: [],
    dragmode: getElement("lasso").ariaPressed === "true" ? "lasso" : "pan",
    hovermode: false,
    modebar: { bgcolor: "white", color: INFREQUENT_COLOR, activecolor: FONT.color },
    uirevision: state.uiRevision,
    selectionrevision: Math.random(),
  };
  const config = {
    responsive: true,
    scrollZoom: true,
    doubleClick: "autosize",
    displaylogo: false,
    displayModeBar: true, // a touch screen has no other way to zoom
    showTips: false,
    modeBarButtons: [["zoomIn2d", "zoomOut2d", "autoScale2d"]],
  };
  await Plotly.react(plot, { data: [corners], layout, config });
  redrawCanvas();
}

function applyLayout(layout) {
  state.layout = layout;
  state.axisRanges = null;
  state.uiRevision++;
  getElement("caption").textContent = layout.caption;
}

// Zooms to a region around `index` that contains most of its `neighbors`.
function centerOnNode(index, neighbors) {
  const { x, y } = state.layout;
  const distances = Float64Array.from(neighbors, (other) => Math.hypot(x[other] - x[index], y[other] - y[index]));
  const minRadius = state.layout.bounds.extent * Math.min(0.7, 10 / Math.sqrt(ids.length));
  const radius = Math.max(minRadius, 1.2 * (distances.sort()[distances.length >> 1] ?? 0));
  state.axisRanges = { x: [x[index] - radius, x[index] + radius], y: [y[index] - radius, y[index] + radius] };
  state.uiRevision++;
}

// Returns the index of the nearest point within HOVER_RADIUS of a pointer event, or null.
function findNearestPoint({ clientX, clientY }) {
  const [{ x, y }, view, box] = [state.layout, getView(), plot.getBoundingClientRect()];
  const scale = getPixelsPerUnit(view);
  const [pointerX, pointerY] = [view.x[0] + (clientX - box.left) / scale, view.y[1] - (clientY - box.top) / scale];
  let [nearest, minSquaredDistance] = [null, (HOVER_RADIUS / scale) ** 2];
  for (const index of state.scene.visibleIndices) {
    const squaredDistance = (x[index] - pointerX) ** 2 + (y[index] - pointerY) ** 2;
    if (squaredDistance < minSquaredDistance) [nearest, minSquaredDistance] = [index, squaredDistance];
  }
  return nearest;
}

function findPointsInPolygon(polygon) {
  const [{ x, y }, path, context] = [state.layout, new Path2D(), new OffscreenCanvas(1, 1).getContext("2d")];
  polygon.x.forEach((value, vertex) => path.lineTo(value, polygon.y[vertex]));
  const candidates = findVisiblePoints({ x: getRange(polygon.x), y: getRange(polygon.y) });
  return candidates.filter((index) => context.isPointInPath(path, x[index], y[index]));
}

function showTooltip(event) {
  const index = event.buttons ? null : findNearestPoint(event);
  tooltip.hidden = index === null;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...describePoint(index).map((text) => createElement("div", "", text)));
  const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 4);
  const top = Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4);
  Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
}

// `onSelectPoint` takes a node index, and `onLasso` an array of them. Call `renderPlot` first.
function connectPlotEvents(onSelectPoint, onLasso) {
  let redrawTimeout;
  plot.on("plotly_relayouting", (update) => {
    clearTimeout(redrawTimeout);
    moveCanvas(update);
  });
  plot.on("plotly_relayout", ({ autosize: isResized }) => {
    clearTimeout(redrawTimeout);
    moveCanvas();
    redrawTimeout = setTimeout(isResized ? renderPlot : redrawCanvas, REDRAW_DEBOUNCE_MS);
  });
  // Plotly is still handling the end of these gestures, so the next render is deferred.
  plot.on("plotly_selected", (event) => {
    if (event?.lassoPoints) setTimeout(onLasso, 0, findPointsInPolygon(event.lassoPoints));
  });
  plot.onpointerdown = (start) => {
    const handleRelease = (end) => {
      const isClick = Math.hypot(end.clientX - start.clientX, end.clientY - start.clientY) < MAX_CLICK_MOVEMENT;
      const index = isClick && start.button === 0 ? findNearestPoint(end) : null;
      if (index !== null) setTimeout(onSelectPoint, 0, index);
    };
    if (!start.target.closest(".modebar")) addEventListener("pointerup", handleRelease, { once: true });
  };
  plot.onpointermove = showTooltip;
  plot.onpointerleave = () => (tooltip.hidden = true);
}
