// Draws traces on a 2-D canvas. Unlike Plotly's SVG and WebGL traces, the result is a bitmap,
// which pans at a constant cost for any number of points, and without a GPU.

// A smaller marker is drawn as a square, which is several times faster than a circle.
const MIN_ROUND_MARKER_SIZE = 3;

function drawMarkers(context, x, y, { color, size, opacity, symbol, line }) {
  Object.assign(context, { fillStyle: color, strokeStyle: color, globalAlpha: opacity, lineWidth: line?.width ?? 1 });
  for (let index = 0; index < x.length; index++) {
    if (size < MIN_ROUND_MARKER_SIZE) {
      context.fillRect(x[index] - size / 2, y[index] - size / 2, size, size);
      continue;
    }
    context.beginPath();
    context.arc(x[index], y[index], size / 2, 0, 2 * Math.PI);
    if (symbol === "circle-open") context.stroke();
    else context.fill();
  }
}

// Each segment is its own path, so that overlapping edges darken each other.
function drawLines(context, x, y, { color, width, dash }, opacity) {
  Object.assign(context, { strokeStyle: color, lineWidth: width, globalAlpha: opacity });
  context.setLineDash(dash ? [6, 4] : []);
  for (let index = 1; index < x.length; index++) {
    if (Number.isNaN(x[index - 1] + x[index])) continue;
    context.beginPath();
    context.moveTo(x[index - 1], y[index - 1]);
    context.lineTo(x[index], y[index]);
    context.stroke();
  }
}

function drawTexts(context, x, y, texts, { size, color }) {
  const font = `${size}px ${FONT.family}`;
  Object.assign(context, { font, fillStyle: color, strokeStyle: "white", lineWidth: 3, lineJoin: "round", textBaseline: "middle" });
  texts.forEach((text, index) => {
    context.strokeText(text, x[index], y[index]);
    context.fillText(text, x[index], y[index]);
  });
}

function drawTraces(canvas, traces, view, pixelRatio) {
  Object.assign(canvas, { width: pixelRatio * view.width, height: pixelRatio * view.height });
  const [context, scale] = [canvas.getContext("2d"), getPixelsPerUnit(view)];
  context.scale(pixelRatio, pixelRatio);
  for (const trace of traces) {
    const x = trace.x.map((value) => scale * (value - view.x[0]));
    const y = trace.y.map((value) => scale * (view.y[1] - value));
    context.save();
    if (trace.mode === "markers") drawMarkers(context, x, y, trace.marker);
    if (trace.mode === "lines") drawLines(context, x, y, trace.line, trace.opacity);
    if (trace.mode === "text") drawTexts(context, x, y, trace.text, trace.textfont);
    context.restore();
  }
}
