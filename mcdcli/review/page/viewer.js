// A picture that can be zoomed and panned: by wheel, by keys, by dragging and by pinching.

const MOST_SCREEN_PIXELS = 4; // for one pixel of the picture
const DRAG = 5; // pixels, below which a press is a click
const DOUBLE_TAP_ZOOM = 3;

class Viewer {
  // A click on the whole picture calls `enlarge`. The viewer that is large already has none.
  constructor(stage, enlarge) {
    Object.assign(this, { stage, enlarge, item: undefined, image: null, pointers: new Map(), travelled: 0 });
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.onpointerdown = (event) => {
      if (!this.image || event.button) return;
      if (!this.pointers.size) this.travelled = 0;
      this.pointers.set(event.pointerId, this.pointOf(event));
      stage.setPointerCapture(event.pointerId);
    };
    stage.onpointermove = (event) => this.pointers.has(event.pointerId) && this.move(event);
    stage.onpointerup = stage.onpointercancel = (event) => this.pointers.delete(event.pointerId);
    stage.onclick = (event) => this.click(event);
    new ResizeObserver(() => this.place()).observe(stage);
  }

  show(item) {
    if (item === this.item) return;
    Object.assign(this, { item, scale: 1, x: 0, y: 0, sought: false });
    this.image = item === undefined ? null : picture(item, "whole");
    this.layers = this.image ? [...layersOf(item), ...regionsOf(item)] : [];
    this.note = element("p", "note", this.image && layerFault(item));
    this.stage.classList.toggle("empty", !this.image);
    this.stage.classList.remove("zoomed");
    if (this.image) this.stage.replaceChildren(this.image, ...this.layers, this.note);
    else this.stage.replaceChildren(item === undefined ? "" : element("p", "missing", whyNoPicture(item)));
    if (this.image && !this.enlarge) this.showFullSize();
  }

  // From the page itself. A page on a disk cannot read the file, so it could not tell whether that was replaced.
  async showFullSize() {
    const [reduced, full] = [this.image, data.originals[this.item]];
    if (this.sought || full === null || layerFault(this.item)) return;
    this.sought = true;
    const image = Object.assign(element("img", "whole"), { alt: reduced.alt, draggable: false });
    const loaded = full && (await Object.assign(image, { src: full }).decode().then(() => true, () => false));
    if (this.image !== reduced) return;
    this.note.textContent = loaded ? `Full size, ${image.naturalWidth} × ${image.naturalHeight}` : "A reduced copy: this page had no room for the full size";
    if (!loaded) return;
    reduced.replaceWith(image);
    this.image = image;
    this.place();
  }

  click(event) {
    if (!this.image || this.travelled >= (taps.byFinger ? FINGER : DRAG)) return;
    // The click that opened this viewer began no double click on it.
    const isDouble = taps.isSecond && this.clicked === taps.previous;
    this.clicked = isDouble ? undefined : event;
    if (isDouble) this.zoom(this.scale > 1 ? 0 : DOUBLE_TAP_ZOOM, this.pointOf(event));
    else if (this.scale === 1 && !taps.isSecond) this.enlarge?.();
  }

  // From the middle of the stage.
  pointOf(event) {
    const box = this.stage.getBoundingClientRect();
    return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
  }

  wheel(event) {
    if (!this.image) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 33 : 1);
    // A pinch on a touchpad comes as small turns of the wheel, with Ctrl.
    this.zoom(Math.exp(-Math.max(-200, Math.min(pixels * (event.ctrlKey ? 4 : 1), 200)) / 400), this.pointOf(event));
  }

  move(event) {
    const [from, to] = [this.pointers.get(event.pointerId), this.pointOf(event)];
    const [other] = [...this.pointers].filter(([id]) => id !== event.pointerId).map(([, point]) => point);
    const apart = (one, two) => Math.hypot(one[0] - two[0], one[1] - two[1]);
    this.pointers.set(event.pointerId, to);
    this.travelled += apart(from, to);
    if (other && apart(from, other)) this.zoom(apart(to, other) / apart(from, other), [(from[0] + other[0]) / 2, (from[1] + other[1]) / 2]);
    this.pan((to[0] - from[0]) / this.pointers.size, (to[1] - from[1]) / this.pointers.size);
  }

  // What lies under the point stays there.
  zoom(factor, [x, y] = [0, 0]) {
    if (!this.image) return;
    const most = Math.max((MOST_SCREEN_PIXELS * this.image.naturalWidth) / this.fitted()[0] || 0, 8);
    const scale = Math.max(1, Math.min(this.scale * factor, most));
    const grown = scale / this.scale;
    Object.assign(this, { scale: scale < 1.001 ? 1 : scale, x: x - (x - this.x) * grown, y: y - (y - this.y) * grown });
    if (this.scale > 1) this.showFullSize();
    this.place();
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    this.place();
  }

  // The picture's size on the screen when it is shown whole.
  fitted() {
    const { naturalWidth: width, naturalHeight: height } = this.image;
    const scale = Math.min(this.stage.clientWidth / width, this.stage.clientHeight / height);
    return [width * scale, height * scale];
  }

  place() {
    if (!this.image?.naturalWidth || !this.stage.clientWidth) return;
    const [width, height] = this.fitted().map((side) => side * this.scale);
    const spare = [width - this.stage.clientWidth, height - this.stage.clientHeight].map((each) => Math.max(each, 0) / 2);
    this.x = Math.max(-spare[0], Math.min(this.x, spare[0]));
    this.y = Math.max(-spare[1], Math.min(this.y, spare[1]));
    for (const each of [this.image, ...this.layers]) each.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    this.stage.classList.toggle("zoomed", this.scale > 1);
  }
}
