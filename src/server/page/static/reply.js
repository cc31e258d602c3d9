// Asks the model for a reply, and times it.

import { streamChat } from "./api.js";
import { settings } from "./settings.js";

function asApiMessage({ role, content, reasoning, images }) {
  if (images.length === 0) return { role, content, ...(reasoning && { reasoning_content: reasoning }) };
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: content ? [...parts, { type: "text", text: content }] : parts };
}

function requestFor(model, history) {
  const messages = history.filter(({ role, content }) => role === "user" || content).map(asApiMessage);
  if (settings.system.trim()) messages.unshift({ role: "system", content: settings.system });
  return {
    model: model || undefined,
    messages,
    temperature: settings.temperature ? Number(settings.temperature) : undefined,
    max_tokens: settings.maxTokens ? Number(settings.maxTokens) : undefined,
    reasoning_effort: settings.effort || undefined,
  };
}

/** Fills in `reply`, calling `onChange` as it grows. A failure goes into the reply too. */
export async function writeReply(reply, history, signal, onChange) {
  const figures = reply.figures;
  const asked = performance.now();
  const seconds = () => (performance.now() - asked) / 1000;
  let outcome = "complete";
  try {
    for await (const { choices, usage } of streamChat(requestFor(reply.model, history), signal)) {
      const { content, reasoning_content: reasoning } = choices[0]?.delta ?? {};
      if (content || reasoning) {
        reply.content += content ?? "";
        reply.reasoning += reasoning ?? "";
        figures.firstToken ??= seconds();
        figures.lastToken = seconds();
        if (reasoning) figures.lastThought = figures.lastToken;
        figures.tokens = (figures.tokens ?? 0) + 1; // a chunk is about one, until the usage says
      }
      if (choices[0]?.finish_reason === "length") outcome = "length";
      if (usage) {
        figures.lastToken = seconds();
        figures.tokens = usage.completion_tokens;
        figures.promptTokens = usage.prompt_tokens;
        figures.cachedTokens = usage.prompt_tokens_details?.cached_tokens ?? 0;
      }
      onChange();
    }
  } catch (error) {
    outcome = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) reply.error = error.message;
  }
  reply.status = outcome;
}
