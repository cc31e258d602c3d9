// The server's OpenAI API. Addresses are relative, so the page also works under a proxy's prefix.

import { apiKey, askForKey } from "./settings.js";

async function request(path, options = {}) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(apiKey() && { Authorization: `Bearer ${apiKey()}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
    }
    const reason = apiKey() ? "The server refused this key." : "This server needs a key.";
    if (!(await askForKey(reason))) throw new Error(reason);
  }
}

export async function listModels() {
  return (await (await request("v1/models")).json()).data;
}

/** Yields the chunks of a streamed chat completion, and throws unless the stream reaches its end. */
export async function* streamChat(body, signal) {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  const response = await request("v1/chat/completions", { method: "POST", body: JSON.stringify(streamed), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the reply was complete.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
