"""The chat page as a user works it."""

import threading
from contextlib import contextmanager

from playwright.sync_api import expect
from support.program import TIMEOUT
from support.scripted_server import KEY

CHAT = "/v1/chat/completions"

# Stands in for the server where a test must decide when each piece of a stream arrives.
HELD_STREAM = """() => {
  const real = window.fetch;
  window.held = new Promise((resolve) => (window.onHeld = resolve));
  window.fetch = async (path, {signal}) => {
    window.fetch = real;
    return new Response(new ReadableStream({start(stream) {
      window.stream = stream;
      signal.onabort = () => stream.error(signal.reason);
      onHeld();
    }}));
  };
}"""


class Tab:
    def __init__(self, context, server, fragment, has_key):
        self.server = server
        self.page = page = context.new_page()
        self.faults = []  # uncaught errors, breaches of the policy, and requests that would leave the server
        self.requests = []  # the bodies of chat completions
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and self.faults.append(line.text))
        page.on("request", self.note)
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        if has_key:
            page.add_init_script(f"sessionStorage.setItem('scoria.key', '{KEY}')")
        page.goto(f"{server.url}/{fragment}")
        self.box = page.get_by_role("textbox", name="Message")
        self.replies = page.locator(".assistant")
        self.answers = page.locator(".answer")
        self.questions = page.locator(".bubble")
        self.titles = page.locator("#conversations a")
        if has_key:
            self.await_models()

    def note(self, request):
        if not request.url.startswith((self.server.url, "data:", "blob:")):
            self.faults.append(request.url)
        if request.url.endswith(CHAT):
            self.requests.append(request.post_data_json)

    @property
    def fragment(self):
        return "#" + self.page.url.partition("#")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def await_models(self):
        expect(self.page.get_by_label("Model", exact=True)).to_have_value("scripted")

    def await_end(self):
        """The reply is then saved too."""
        expect(self.replies.last).to_have_attribute("aria-busy", "false")

    def send(self, text):
        self.box.fill(text)
        self.button("Send").click()

    def talk(self, question, answer, **parts):
        self.server.will_say(answer, **parts)
        self.send(question)
        self.await_end()
        return self.answers.last

    def reload(self):
        self.page.reload()
        self.await_models()

    def hold_next_stream(self):
        self.page.evaluate(HELD_STREAM)

    def await_held_stream(self):
        self.page.evaluate("held")

    def set_clock(self, milliseconds):
        self.page.evaluate("now => { performance.now = () => now }", milliseconds)

    def deliver(self, data):
        self.await_held_stream()
        self.page.evaluate("bytes => stream.enqueue(new Uint8Array(bytes))", list(data))

    @contextmanager
    def silent_model(self):
        """The server takes the next prompt, and says nothing until the block ends."""
        released, taken = threading.Event(), threading.Event()
        self.server.replies.append(lambda _: taken.set() or released.wait(TIMEOUT) and "late<|im_end|>")
        try:
            yield taken
        finally:
            released.set()
