"""The chat page in headless Chromium, against the real server on a scripted model."""

import base64
import io
import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from support.dialects import plain_turns
from support.program import TIMEOUT
from support.scripted_server import KEY, NOT_FINITE

PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}


def chunk(**delta):
    return f"data: {json.dumps({'choices': [{'delta': delta}]}, ensure_ascii=False)}\n\n".encode()


def picture(size, kind):
    file = io.BytesIO()
    Image.new("RGB", size, "teal").save(file, kind)
    return {"name": f"photo.{kind}", "mimeType": f"image/{kind}", "buffer": file.getvalue()}


# Talking


def test_its_files_need_no_key_and_parse_no_markup(scripted):
    files = Path(__file__).parents[3] / "src/server/page/static"
    for file in files.iterdir():
        with scripted.send("/" if file.name == "index.html" else f"/page/{file.name}") as response:
            assert (response.status, response.read()) == (200, file.read_bytes())
        policy = response.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy
            and "require-trusted-types-for" in policy
            and "unsafe" not in policy
        )
        assert not re.search(r"(inner|outer|Adjacent)HTML|DOMParser|eval\(|document\.write", file.read_text())
    scripted.json("/page/absent.js", status=404)


def test_a_conversation_by_keyboard_alone(open_tab, scripted):
    tab = open_tab(has_key=False)
    keys = tab.page.keyboard
    for key, reason in [("wrong", "needs a key"), (KEY, "refused this key")]:
        expect(tab.page.get_by_role("dialog", name="API key")).to_contain_text(reason)
        keys.press("Control+A")
        keys.type(key + "\n")
    tab.await_models()
    assert tab.page.evaluate("localStorage.length") == 0  # the key was not to be remembered

    scripted.will_say("Paris.", reasoning="They mean France.")
    keys.type("A question that is long enough to fill a page")
    keys.press("Shift+Enter")
    keys.type("of the cache\n")
    tab.await_end()
    expect(tab.answers).to_have_text(["Paris."])
    expect(tab.page.get_by_role("status")).to_have_text("Paris.")
    expect(tab.page.get_by_text("They mean France.")).to_be_hidden()
    tab.page.locator("summary").press("Enter")
    expect(tab.page.get_by_text("They mean France.")).to_be_visible()

    scripted.will_say("Rome.")
    tab.box.fill("And Italy?")
    tab.box.press("Enter")
    expect(tab.answers).to_have_text(["Paris.", "Rome."])
    tab.await_end()
    assert plain_turns(scripted.prompts[1]) == [
        ("user", "A question that is long enough to fill a page\nof the cache"),
        ("assistant", "<think>\nThey mean France.\n</think>\n\nParis."),
        ("user", "And Italy?"),
    ]
    prompt = len(scripted.dialect.encode(scripted.prompts[1]))
    figures = rf"\b6 tokens first in .* [1-9]\d+ of {prompt} cached"
    expect(tab.page.locator(".figures").last).to_have_text(re.compile(figures))
    expect(tab.page.locator("#context")).to_have_text(f"{prompt + 6} of 8,192 tokens")

    keys.press("Control+Shift+O")
    expect(tab.answers).to_have_count(0)
    expect(tab.box).to_be_focused()


def test_a_reply_shows_as_it_comes_and_stops(tab):
    tab.hold_next_stream()
    tab.send("Go")
    tab.deliver(b": keep-alive\n\n" + chunk(reasoning_content="Hm"))
    expect(tab.page.locator("summary")).to_have_text("Thinking…")
    pieces = chunk(content="Café\n\n```py\nx") + chunk(content=" = 1")
    cut = pieces.index(b"\xa9")  # inside a character
    tab.deliver(pieces[:cut])
    tab.deliver(pieces[cut:])
    expect(tab.answers.locator("p, pre")).to_have_text(["Café", "x = 1"])
    expect(tab.page.locator(".figures")).to_contain_text("≈ 3 tokens")
    tab.button("Stop").click()
    tab.await_end()
    tab.reload()
    expect(tab.answers.locator("pre")).to_have_text("x = 1")
    expect(tab.page.locator(".figures")).to_contain_text("Stopped")


@pytest.mark.parametrize(("milliseconds", "speed"), [(0, ""), (1, ""), (500, "20.0 tokens/s")])
def test_speed_counts_from_the_first_token_unless_all_came_at_once(milliseconds, speed, tab):
    figures = tab.page.locator(".figures")
    tab.set_clock(1000)
    tab.hold_next_stream()
    tab.send("Go")
    tab.await_held_stream()
    tab.set_clock(1250)
    tab.deliver(chunk(content="One"))
    expect(figures).to_have_text("≈ 1 token first in 250 ms")
    tab.set_clock(1250 + milliseconds)
    usage = {"completion_tokens": 11, "prompt_tokens": 40, "prompt_tokens_details": {"cached_tokens": 32}}
    tab.deliver(f"data: {json.dumps({'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n".encode())
    tab.await_end()
    expect(figures).to_have_text(f"{speed} 11 tokens first in 250 ms 32 of 40 cached")


def test_stopping_hangs_up_on_the_server(tab):
    with tab.silent_model() as taken, tab.page.expect_event("requestfailed"):
        with tab.page.expect_response(re.compile("completions")):
            tab.send("Go")
        assert taken.wait(TIMEOUT)
        tab.page.keyboard.press("Escape")
    expect(tab.page.locator(".figures")).to_have_text("Stopped")


def test_failures_are_shown_and_regenerating_keeps_every_version(tab, scripted):
    scripted.replies.append([*b"Half", NOT_FINITE])
    tab.send("Go")
    expect(tab.replies.locator(".notice")).to_contain_text("finite")
    scripted.will_say("Whole")
    tab.button("Regenerate").click()
    expect(tab.answers).to_have_text(["Whole"])
    tab.await_end()
    assert scripted.prompts[0] == scripted.prompts[1]
    tab.reload()
    expect(tab.page.locator(".assistant .versions")).to_have_text("2 / 2")
    tab.button("Previous version").click()
    expect(tab.answers).to_have_text(["Half"])

    tab.send("x" * 9000)
    expect(tab.replies.last).to_contain_text("maximum context length is 8192")
    tab.await_end()
    tab.hold_next_stream()
    tab.send("Again")
    tab.deliver(chunk(content="Cut"))
    tab.page.evaluate("stream.close()")
    expect(tab.replies.last).to_contain_text("The connection was lost")


def test_the_model_settings_and_images_reach_the_request(tab):
    models = {"data": [{"id": "scripted"}, {"id": "<b>other</b>"}]}
    tab.page.route("**/v1/models", lambda route: route.fulfill(json=models))
    tab.button("Settings").click()
    for label, value in [("System prompt", "Be brief."), ("Temperature", "0"), ("Token limit", "3")]:
        tab.page.get_by_label(label).fill(value)
    tab.page.get_by_label("Reasoning").select_option("Low")
    tab.button("Save").click()
    expect(tab.talk("Go", "abcdef")).to_have_text("abc")
    expect(tab.replies).to_contain_text("Reached the token limit")

    tab.reload()
    tab.page.get_by_label("Model", exact=True).select_option("<b>other</b>")
    files = [picture((4096, 64), "jpeg"), picture((5, 5), "png"), picture((7, 9), "bmp")]
    tab.page.set_input_files(
        "#image-files", [*files, {"name": "a.png", "mimeType": "image/png", "buffer": b"no"}]
    )
    expect(tab.page.locator("#notice")).to_contain_text("a.png is not an image")
    tab.button("Remove image 2").click()
    tab.talk("Look", "I see")
    request = tab.requests[-1]
    expected = {"model": "<b>other</b>", "temperature": 0, "max_tokens": 3, "reasoning_effort": "low"}
    assert request.items() >= expected.items()
    assert request["messages"][0] == {"role": "system", "content": "Be brief."}
    *images, text = request["messages"][-1]["content"]
    assert text == {"type": "text", "text": "Look"}
    sent = [
        Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].split(",")[1]))) for part in images
    ]
    assert [(image.format, image.size) for image in sent] == [("JPEG", (2048, 32)), ("PNG", (7, 9))]
    tab.page.reload()
    expect(tab.page.locator(".user img").last).to_have_js_property("naturalWidth", 7)


# Markdown

RENDER = """async (text) => {
  const {MarkdownView} = await import("./page/markdown.js");
  const [whole, streamed] = [0, 1].map(() => new MarkdownView(document.createElement("div")));
  whole.show(text);
  for (let end = 0; end <= text.length; end++) streamed.show(text.slice(0, end));
  return [whole, streamed].map(({element}) => {
    for (const caption of element.querySelectorAll(".caption")) caption.remove();
    return element.innerHTML.replace(/ (dir|tabindex|title|target|rel)="[^"]*"| class=""/g, "");
  });
}"""

MARKDOWN = {
    "# One\n#two\n\n---": "<h3>One</h3><p>#two</p><hr>",
    "*a* **b** ***c*** ~~d~~ _e_": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> "
    "<del>d</del> <em>e</em></p>",
    "snake_case_name 2*3*4 a * b **open \\*x\\* \\(y\\)": "<p>snake_case_name 2*3*4 a * b "
    "**open *x* \\(y\\)</p>",
    "`*a*` `` ` `` `open\r\nnext": "<p><code>*a*</code> <code>`</code> `open<br>next</p>",
    "[a *b*](https://a.test/x_(y)) a[0](1)": '<p><a href="https://a.test/x_(y)">a <em>b</em></a> a[0](1)</p>',
    "(see https://a.test/b_c_d).": '<p>(see <a href="https://a.test/b_c_d">https://a.test/b_c_d</a>).</p>',
    "[https://a.test](https://a.test)": '<p><a href="https://a.test/">https://a.test</a></p>',
    "3. a\n  - b\n\n4. c\n> q": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li>'
    "<li><p>c</p></li></ol><blockquote><p>q</p></blockquote>",
    "- a\n  ```\n  x\n\n   y\n  ```": '<ul><li><p>a</p><div class="code">'
    "<pre><code>x\n\n y</code></pre></div></li></ul>",
    "````\n```\n````\nz": '<div class="code"><pre><code>```</code></pre></div><p>z</p>',
    "```py\nif 1 # c": '<div class="code"><pre><code><span class="keyword">if</span> '
    '<span class="number">1</span> <span class="comment"># c</span></code></pre></div>',
    "|a|b|\n|-|-:|\n|`\\|`|2|": '<div class="table"><table><thead><tr><th>a</th>'
    '<th class="right">b</th></tr></thead>'
    '<tbody><tr><td><code>|</code></td><td class="right">2</td></tr></tbody></table></div>',
}


def test_markdown_is_the_same_whole_or_streamed(tab):
    for text, expected in MARKDOWN.items():
        assert tab.page.evaluate(RENDER, text) == [expected, expected]


HOSTILE = [
    "<script>window.hit = 1</script>",
    '<img src=x onerror="window.hit = 1">',
    '<svg onload="window.hit = 1"><iframe srcdoc="x"></iframe><style>* {display: none}</style>',
    '<a href="https://outside.test/">a</a> <form><input autofocus onfocus="window.hit = 1"> &lt;b&gt;',
    "[a](javascript:window.hit=1) [b](JaVaScRiPt:1) [c](\x01javascript:1) [d](data:text/html,x)",
    "[e](//outside.test) [f](/v1/cache/drop) [g](blob:x) ![h](data:image/svg+xml,x)",
    "![secret](https://outside.test/?secret)",
    '[i](https://outside.test/"onmouseover="window.hit=1)',
    '```"><img/src=x>\n</code></pre><script>window.hit = 1</script>\n```',
    "| <b>a</b> |\n|-|\n| <img src=x> |",
]
# The names of what a tree holds, and where its links lead.
SURVEY = """(root) => {
  const all = [...root.querySelectorAll("*")];
  return [all.map((node) => node.localName), all.flatMap((node) => node.getAttributeNames()),
          all.filter((node) => node.localName === "a").map((link) => link.protocol + link.rel)]
    .map((list) => [...new Set(list)]);
}"""
TAGS = set("a blockquote br button code del div em h3 h4 h5 h6 hr li ol p pre span strong svg use ul".split())
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
ATTRIBUTES = set("aria-hidden aria-label class dir href rel start tabindex target title type".split())


def assert_harmless(tree):
    tags, attributes, links = tree.evaluate(SURVEY)
    assert set(tags) <= TAGS and set(attributes) <= ATTRIBUTES and links == ["https:noopener noreferrer"]


def test_hostile_output_stays_text(open_tab):
    # Without the policy, so that this tests the page's own care.
    tab = open_tab(bypass_csp=True)
    text = "\n\n".join(HOSTILE)
    tab.talk(text, text, reasoning=text)
    for _ in ("as it came", "as it was saved"):
        tab.page.locator("summary").click()
        for prose in tab.page.locator(".prose").all():
            for line in [*HOSTILE[:3], *HOSTILE[4:6], "</code></pre><script>"]:
                expect(prose).to_contain_text(line)
            assert_harmless(prose)
        assert tab.questions.text_content() == text
        expect(tab.titles).to_have_text([HOSTILE[0]])
        assert tab.page.evaluate("[window.hit, document.scripts.length]") == [None, 1]
        tab.reload()


FUZZ = r"""async (pieces) => {
  const {MarkdownView} = await import("./page/markdown.js");
  const root = document.createElement("div");
  const show = (text) => new MarkdownView(root.appendChild(document.createElement("div"))).show(text);
  let state = 1;
  const pick = () => pieces[(state = (state * 48271) % 2147483647) % pieces.length];
  for (let round = 0; round < 500; round++) show(Array.from({length: 30}, pick).join(""));
  // Floods, which would overflow the stack or take hours if anything recursed or searched again for each.
  for (const piece of ["> ", "- ", "[", "[](", "*a ", "`", " ", "|", "https:"])
    show(piece.repeat(50000) + "x");
  return root;
}"""


def test_random_marks_and_floods(tab):
    pieces = [
        *"*_`[]()|>#-\\ \n\n!<a\u2028",
        "**",
        "~~",
        "```",
        "1. ",
        "|-|\n",
        "](https://a.test)",
        "](javascript:1)",
    ]
    assert_harmless(tab.page.evaluate_handle(FUZZ, pieces))


def test_the_policy_refuses_markup(tab):
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }"
    assert "TrustedHTML" in tab.page.evaluate(attempt)


# Saved conversations

# As version 1 wrote it. Every later release must still open this.
MESSAGE = {"conversation": "c", "reasoning": "", "images": [], "model": "", "status": "complete", "error": ""}
VERSION_1 = {
    "id": "c",
    "title": "Old",
    "updated": 2,
    "leaf": "b",
    "messages": [
        MESSAGE | {"id": "a", "parent": "", "created": 1, "role": "user", "content": "Old", "figures": {}},
        MESSAGE
        | {"id": "b", "parent": "a", "created": 2, "role": "assistant", "content": "Yes", "figures": {}},
    ],
}


def export(tab, button="Export"):
    with tab.page.expect_download() as download:
        tab.button(button).click()
    return json.loads(download.value.path().read_text())


def import_file(tab, content):
    file = {"name": "old.json", "mimeType": "application/json", "buffer": json.dumps(content).encode()}
    tab.page.set_input_files("#import-file", file)


def test_import_and_export(tab):
    archive = {"format": "scoria conversations", "version": 1, "conversations": [VERSION_1]}
    first, second = VERSION_1["messages"]
    for change in [{"parent": "b"}, {"images": ["https://outside.test/a.png"]}]:
        import_file(tab, archive | {"conversations": [VERSION_1 | {"messages": [first | change, second]}]})
        expect(tab.page.locator("#notice")).to_contain_text("damaged")
        tab.button("Dismiss").click()
    import_file(tab, archive | {"version": 2})
    expect(tab.page.locator("#notice")).to_contain_text("later release")
    import_file(tab, archive)
    tab.titles.click()
    expect(tab.answers).to_have_text(["Yes"])
    tab.reload()
    assert export(tab) == archive


def test_two_tabs_lose_nothing(open_tab):
    first = open_tab()
    first.talk("Start", "Begun")
    second = open_tab(first.fragment)
    second.talk("More", "Shared")
    expect(first.answers).to_have_text(["Begun", "Shared"])

    # Each now goes on unaware of the other.
    for tab in (first, second):
        tab.page.evaluate("BroadcastChannel.prototype.postMessage = () => {}")
    first.talk("Left", "L")
    second.talk("Right", "R")
    first.reload()
    expect(first.answers).to_have_text(["Begun", "Shared", "R"])
    first.button("Previous version").click()
    expect(first.answers).to_have_text(["Begun", "Shared", "L"])

    first.button("Delete Start").click()
    first.button("Delete").click()
    expect(first.titles).to_have_count(0)
    second.talk("Still here", "Yes")
    second.reload()
    expect(second.answers).to_have_text(["Begun", "Shared", "R", "Yes"])


def test_full_storage_loses_nothing(tab, scripted):
    tab.talk("Old", "Saved")
    tab.button("New conversation").click()
    # As the browser does it: the whole transaction is undone.
    tab.page.evaluate("""() => {
      const {put, delete: remove} = IDBObjectStore.prototype;
      IDBObjectStore.prototype.put = function () {
        Object.defineProperty(this.transaction, "error",
          {value: {name: "QuotaExceededError"}, configurable: true});
        return put.apply(this, arguments).onsuccess = () =>
          this.name === "conversations" && this.transaction.abort();
      };
      IDBObjectStore.prototype.delete = function () {
        IDBObjectStore.prototype.put = put;
        return remove.apply(this, arguments);
      };
    }""")
    tab.talk("New", "Unsaved")
    expect(tab.page.locator("#storage-problem")).to_contain_text("storage is full")
    for title, answer in [("Old", "Saved"), ("New", "Unsaved")]:
        tab.page.get_by_role("link", name=title).click()
        expect(tab.answers).to_have_text([answer])
    assert [entry["title"] for entry in export(tab, "Export all")["conversations"]] == ["New", "Old"]

    tab.button("Delete Old").click()
    tab.button("Delete").click()
    expect(tab.page.locator("#storage-problem")).to_be_hidden()
    tab.reload()
    expect(tab.answers).to_have_text(["Unsaved"])
    expect(tab.titles).to_have_text(["New"])


def test_a_later_releases_storage_is_left_alone(tab):
    count = """(version) => new Promise((resolve) => {
      indexedDB.open("scoria", version).onsuccess = ({target}) =>
        target.result.transaction("messages").objectStore("messages").count().onsuccess =
          (event) => resolve(event.target.result);
    })"""
    tab.talk("Before", "Saved")
    assert tab.page.evaluate(count, 2) == 2
    expect(tab.talk("After", "Works")).to_have_text("Works")
    expect(tab.page.locator("#storage-problem")).to_contain_text("later release")
    assert tab.page.evaluate(count, 2) == 2


# Looks

SAMPLE = """Use a **token bucket**: it allows short bursts, and holds the average to `rate`.

```python
def take(bucket, now):
    # Refill for the time that has passed.
    earned = (now - bucket.last) * bucket.rate
    bucket.tokens = min(bucket.size, bucket.tokens + earned) - 1
    return "ok" if bucket.tokens >= 0 else "wait"
```

| Method | Bursts | State for each client |
| --- | --- | --- |
| Token bucket | up to its size | two numbers |
| Sliding log | none | a time for each request |

- Keep one bucket for each API key.
- Answer with status 429 and [Retry-After](https://example.test/retry-after)."""


@pytest.mark.parametrize(
    ("name", "options"),
    [("wide", {"viewport": {"width": 1280, "height": 860}}), ("narrow", PHONE | {"color_scheme": "dark"})],
)
def test_nothing_overflows_and_every_control_has_a_name(name, options, open_tab):
    """Set SCORIA_TEST_SCREENSHOTS to a folder to see it."""
    tab = open_tab(**options)
    fits = "[document.body, scroller].every((box) => box.scrollWidth <= box.clientWidth)"
    tab.talk("w" * 300, "w" * 300 + "\n\n```\n" + "w" * 300)
    assert tab.page.evaluate(fits)
    if name == "narrow":
        expect(tab.titles).to_be_hidden()
        tab.button("Show conversations").click()
    tab.button("New conversation").click()
    tab.talk("How should I limit the rate of requests to my API?", SAMPLE, reasoning="Bursts matter.")
    assert tab.page.evaluate(fits)
    expect(tab.button("Regenerate")).to_be_in_viewport()
    expect(tab.box).to_be_in_viewport()
    controls = re.findall(
        r"- (?:button|textbox|combobox|link|img)\b(.*)", tab.page.locator("body").aria_snapshot()
    )
    assert controls and all(rest.startswith(' "') for rest in controls), controls
    if folder := os.environ.get("SCORIA_TEST_SCREENSHOTS"):
        tab.page.screenshot(path=Path(folder, f"{name}.png"))
