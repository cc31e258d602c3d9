// From a file that the browser can decode to a data URL that the server can. Drawing it afresh turns it upright
// and leaves its metadata behind.

import { element } from "./dom.js";

const MAX_FILE_BYTES = 50e6;
const MAX_SIDE = 2048;
const MAX_LOSSLESS_CHARACTERS = 2e6;
const JPEG_QUALITY = 0.9;

export async function readImage(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over the limit of ${MAX_FILE_BYTES / 1e6} MB.`);
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = element("canvas", { width, height });
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const lossless = file.type === "image/jpeg" ? null : canvas.toDataURL("image/png");
  return lossless?.length <= MAX_LOSSLESS_CHARACTERS ? lossless : canvas.toDataURL("image/jpeg", JPEG_QUALITY);
}
