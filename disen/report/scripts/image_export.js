// The export of the visible region, with a legend, as SVG or PNG.

const MAX_VECTOR_POINTS = 30000;
const EXPORT_SIZE = { width: 1100, height: 800 };
const EXPORT_PIXEL_RATIO = 3;

function createLegendTraces() {
  const createEntries = (groups, mode) =>
    groups.filter(({ name, isHidden }) => name && !isHidden).map(({ name, abbreviation, color }) => ({
      x: [null], y: [null], name: escapeMarkup(abbreviation ?? name), mode,
      marker: { color, size: 10 }, line: { color, width: 2 },
    }));
  const traces = [...createEntries(state.groups, "markers"), ...createEntries(state.edgeGroups, "lines")];
  if (state.mapping?.colorbarLabels) {
    const colorscale = COLORMAP.map((rgb, index) => [index / (COLORMAP.length - 1), `rgb(${rgb})`]);
    const colorbar = {
      title: { text: escapeMarkup(state.mapping.name) },
      tickvals: [0, 1], ticktext: state.mapping.colorbarLabels, len: 0.4, y: 0.25,
    };
    const marker = { color: [0], cmin: 0, cmax: 1, colorscale, colorbar };
    traces.push({ x: [null], y: [null], mode: "markers", marker, showlegend: false });
  }
  return traces;
}

function createBitmap(traces, view) {
  const canvas = document.createElement("canvas");
  drawTraces(canvas, traces, view, EXPORT_PIXEL_RATIO);
  return {
    source: canvas.toDataURL(), xref: "x", yref: "y", x: view.x[0], y: view.y[1],
    sizex: view.x[1] - view.x[0], sizey: view.y[1] - view.y[0], sizing: "stretch",
  };
}

// Returns the part of the current view that the layout occupies, enlarged to the export's size.
function getExportedView() {
  const [current, { bounds }] = [getView(), state.layout];
  const padding = 0.05 * bounds.extent;
  const [x, y] = ["x", "y"].map((axis) => {
    const range = [Math.max(current[axis][0], bounds[axis][0] - padding), Math.min(current[axis][1], bounds[axis][1] + padding)];
    return range[0] < range[1] ? range : current[axis];
  });
  const scale = Math.min(EXPORT_SIZE.width / (x[1] - x[0]), EXPORT_SIZE.height / (y[1] - y[0]));
  return { x, y, width: scale * (x[1] - x[0]), height: scale * (y[1] - y[0]) };
}

// `format` is "svg" or "png".
function exportImage(format) {
  const view = getExportedView();
  const { traces, visibleIndices } = createScene(view);
  const isVector = format === "svg" && visibleIndices.length <= MAX_VECTOR_POINTS;
  const data = (isVector ? traces : []).map((trace) => ({
    ...trace, text: trace.text?.map(escapeMarkup), showlegend: false,
    // The edges of one SVG path do not darken each other.
    opacity: Math.sqrt(trace.opacity ?? 1),
  }));
  const layout = {
    font: FONT,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    xaxis: { visible: false, range: view.x, constrain: "domain" },
    yaxis: { visible: false, range: view.y, constrain: "domain", scaleanchor: "x" },
    annotations: createClusterLabels(EXPORT_SIZE.height),
    images: isVector ? [] : [createBitmap(traces, view)],
    showlegend: true,
  };
  const options = { format, filename: "network", scale: format === "png" ? EXPORT_PIXEL_RATIO : 1, ...EXPORT_SIZE };
  return Plotly.downloadImage({ data: [...data, ...createLegendTraces()], layout }, options);
}
