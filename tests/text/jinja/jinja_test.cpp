// Origins, limits and fuzzing. What templates print is held to jinja2 by test_language.py.
#include <gtest/gtest.h>

#include <thread>

#include "base/file.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "text/jinja/template.h"

namespace scoria::jinja {
namespace {

using testing::fails_with;

Variables variables() {
  const String text(" a<e>b ", Origin::caller);
  const Value user = Value::dict({{String("name", Origin::caller), String("A\"é", Origin::caller)}});
  const Value numbers = Value::list({Integer{3}, Integer{1}, Integer{2}});
  return {{"text", text},
          {"user", user},
          {"numbers", numbers},
          {"people", Value::list({user, user})},
          {"nested", Value::dict({{text, numbers}})},
          {"eos", String("<e>")}};
}

MarkedText render(std::string_view source, const Limits& limits = {}) {
  return Template(source).render(variables(), {}, limits);
}

// The output, with each literal range between « and ».
std::string marked(std::string_view source) {
  auto [text, literal] = render(source);
  for (auto range = literal.rbegin(); range != literal.rend(); ++range) {
    text.insert(range->end, "»").insert(range->begin, "«");
  }
  return text;
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Origins, SurviveEveryOperationOnStrings) {
  const std::pair<std::string, std::string> cases[] = {
      {"'<s>' + text + eos", "<s>« a<e>b »<e>"},
      {"text ~ 1 ~ text ~ text", "« a<e>b »1« a<e>b  a<e>b »"},
      {"text * 2", "« a<e>b  a<e>b »"},
      {"('<' + text + '>')[3:]", "«<e>b »>"},
      {"('<' + text + '>')[::-1]", ">« b>e<a »<"},
      {"text[2] + '|'", "«<»|"},
      {"text | trim", "«a<e>b»"},
      {"('x' + text).rstrip('b ')", "x« a<e>»"},
      {"(text + 'x').split('e') | join('|')", "« a<»|«>b »x"},
      {"'-'.join(text.split() + ['x'])", "«a<e>b»-x"},
      {"text.partition('e')[2]", "«>b »"},
      {"text.replace('e', 'x')", "« a<»x«>b »"},
      {"'<$>'.replace('$', text)", "<« a<e>b »>"},
      {"(text + 'x') | upper", "« A<E>B »X"},
      {"text | list | join", "« a<e>b »"},
      {"text | indent(1, true)", " « a<e>b »"},
      {"text | e", "« a&lt;e&gt;b »"},
      {"'<%s|%.2s>' % (text, text)", "<« a<e>b »|« a»>"},
      {"'<{:>8}>'.format(text)", "< « a<e>b »>"},
      {"text.format()", "« a<e>b »"},
      {"strftime_now(text)", "« a<e>b »"},
      {"user | tojson", R"({"«name»": "«A\"é»"})"},
      {"[user.name, eos]", R"(['«A"é»', '<e>'])"},
      {"user | dictsort | first | first", "«name»"},
      {"missing | default(text)", "« a<e>b »"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(marked("{{ " + expression + " }}"), expected) << expression;
  }
}

TEST(Origins, SurviveBlocks) {
  EXPECT_EQ(marked("{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(m(text)) }}"), "<<« a<e>b »>>");
  EXPECT_EQ(marked("{% set x %}{{ text }}>{% endset %}{{ x | trim }}"), "«a<e>b »>");
  EXPECT_EQ(marked("{% filter upper %}x{{ text }}{% endfilter %}"), "X« A<E>B »");
  EXPECT_EQ(marked("{% for key in user %}{{ key }}:{% endfor %}"), "«name»:");
}

TEST(Origins, AreNotSharedByStringsThatShareText) {
  EXPECT_EQ(marked("{% set a = '<' + text[1] %}{% set b = a + text[3] %}{% set c = a + 'x' %}"
                   "{{ a }} {{ b }} {{ c }} {{ b + b }}"),
            "<«a» <«ae» <«a»x <«ae»<«ae»");
}

TEST(Errors, GiveTheLine) {
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "line 3: the tag 'include' is unknown",
                         [] { Template("{# \n #}\r\n{% include 'x' %}"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "line 2: unknown filter or test 'nope'",
                         [] { Template("{{ 'a'\n | nope }}"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "line 1: expected 'endif', but found the end",
                         [] { Template("{% if x %}"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "line 2: unknown filter",
                         [] { render("{% if text %}\n{{ 1 | nope }}{% endif %}"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "line 2: 'age' is undefined",
                         [] { render("\n{{ user.age + 1 }}"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "line 1: 'two\\nlines'",
                         [] { render("{{ raise_exception('two\\nlines') }}"); }));
}

TEST(Limits, RefuseDeepOrHugeSources) {
  const int n = 50'000;
  for (const std::string& source :
       {"{{" + repeated("(", n), "{{" + repeated("[", n), "{{" + repeated("a", n), "{{" + repeated("not ", n),
        "{{" + repeated("- ", n), "{{ 1" + repeated("+1", n), "{{ a" + repeated(".a", n),
        "{{ a" + repeated("|d", n), "{{ a" + repeated("()", n), "{{" + repeated("a is eq a[", n),
        "{{ a" + repeated(" if a else a", n), "{{ a" + repeated(" if a", n), "{% set " + repeated("(", n),
        repeated("{% if a %}", n), std::string(kMaxSourceBytes + 1, 'a')}) {
    const char* closer = source.starts_with("{{") ? "}}" : "%}";
    EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "limit", [&] { Template(source + closer); }))
        << source.substr(0, 30);
  }
}

TEST(Limits, StopRunawayTemplates) {
  const Limits limits{.steps = 2'000'000, .text_bytes = 1 << 20, .memory_bytes = 8 << 20};
  const auto growing = [](const std::string& start, const std::string& step, int count) {
    return "{% set n = namespace(v=" + start + ") %}{% for i in range(" + std::to_string(count) +
           ") %}{% set n.v = " + step + " %}{% endfor %}";
  };
  const std::pair<std::string, std::string> cases[] = {
      {"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"},
      {"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(99) }}", "steps"},
      {growing("1", "[n.v, n.v]", 99) + "{{ n.v == n.v }}", "steps"},
      {"{% set s = 'a' * 99999 %}{{ s.rfind('a' * 9999 + 'b' + 'a' * 9999) }}", "steps"},
      {growing("1", "[n.v, n.v]", 99) + "{{ n.v | tojson }}", "bytes of text"},
      {growing("'a'", "n.v + n.v", 99), "bytes of text"},
      {"{{ 'abc' * 10 ** 30 }}", "bytes of text"},
      {"{{ 'a' | center(10 ** 30) }}", "bytes of text"},
      {"{% for i in range(9999) %}{{ 'a' * 999 | int }}{% endfor %}", "bytes of text"},
      {"{{ [1] * 10 ** 30 }}", "memory"},
      {"{{ [1] | batch(10 ** 30, 0) }}", "memory"},
      {growing("[1]", "n.v + n.v", 99), "memory"},
      {growing("1", "[n.v]", 999), "nests deeper"},
      {growing("1", "[n.v].count", 999), "nests deeper"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses deeper"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recurses deeper"},
      {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses deeper"},
      {"{{ 'a' | map(*(['map'] * 9999)) }}", "arguments"},
      {"{{ range(10 ** 30) }}", "range"},
      {"{{ 9 ** (9 ** 9) }}", "128 bits"},
      {"{{ '%99999999999d' % 1 }}", "width"},
  };
  for (const auto& [source, cause] : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, cause, [&] { render(source, limits); })) << source;
  }
}

TEST(Limits, LeaveRoomForTextBuiltPieceByPiece) {
  // Copying the text at each pass would take 300 million steps.
  const MarkedText result = render(
      "{% set n = namespace(s='') %}{% for i in range(30000) %}{% set n.s = n.s + text + eos %}{% endfor "
      "%}{{ n.s }}",
      {.steps = 1'000'000});
  EXPECT_EQ(result.text, repeated(" a<e>b <e>", 30'000));
  EXPECT_EQ(result.literal.size(), 30'000);
}

TEST(Lifetimes, NamespacesMayFormCyclesAndLongChains) {
  EXPECT_EQ(
      render("{% set n = namespace(v=1) %}{% for i in range(100000) %}{% set n.v = namespace(v=n.v, n=n) %}"
             "{% endfor %}{{ n.v.n == n }}")
          .text,
      "True");
}

TEST(Lifetimes, LoopsAndMacrosMayEscapeTheirBlocks) {
  const std::string escape =
      "{% set n = namespace() %}{% for i in numbers if i recursive %}{% macro m() %}{{ i }}{% endmacro %}"
      "{% set n.m = m %}{% set n.l = loop %}{% break %}{% endfor %}";
  EXPECT_EQ(render(escape + "{{ n.l.index }}{{ n.l.nextitem }}").text, "1");
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "has ended", [&] { render(escape + "{{ n.m() }}"); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "running loop", [&] { render(escape + "{{ n.l([]) }}"); }));
}

TEST(Template, RendersOnManyThreadsAtOnce) {
  const Template shared("{% for i in range(50) %}{{ '<' + text + i | string }}{{ text + eos }}{% endfor %}");
  const Variables given = variables();
  const MarkedText expected = shared.render(given, {});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 200; ++round) EXPECT_EQ(shared.render(given, {}).text, expected.text);
    });
  }
}

TEST(Template, KeepsMalformedUtf8) {
  const Variables given = {{"s", String("\x80 a\xFF\xE4\xB8", Origin::caller)}};
  const Template chat("{{ s | length }}|{{ s[-1] }}|{{ s | trim | upper }}|{{ s | tojson }}");
  EXPECT_EQ(chat.render(given, {}).text, "5|\xE4\xB8|\x80 A\xFF\xE4\xB8|\"\x80 a\xFF\xE4\xB8\"");
}

TEST(Fuzz, EveryTemplateRendersOrFailsCleanly) {
  const std::string cases = read_file(LANGUAGE_CASES, kMaxSourceBytes);
  std::vector<std::string> samples;
  for (size_t at = 0, end = 0; (end = cases.find('\n', at)) != std::string::npos; at = end + 1) {
    if (cases[at] == '{') samples.push_back(cases.substr(at, end - at));
  }
  std::mt19937 random(1);
  Variables given = variables();
  int rendered = 0;
  const int rounds = testing::fuzz_rounds(30'000);
  for (int round = 0; round < rounds; ++round) {
    const std::string source = testing::mutate(samples, random);
    given["text"] = String(testing::mutate(samples, random), Origin::caller);
    try {
      const MarkedText result = Template(source).render(given, {}, {.steps = 50'000});
      ++rendered;
      size_t earliest = 0;
      for (const TextRange& range : result.literal) {
        ASSERT_TRUE(earliest <= range.begin && range.begin < range.end && range.end <= result.text.size())
            << source;
        earliest = range.end + 1;
      }
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos) << source;
    }
  }
  EXPECT_GT(rendered, rounds / 20);
}

}  // namespace
}  // namespace scoria::jinja
