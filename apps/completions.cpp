#include "apps/completions.h"

#include <map>
#include <memory>
#include <sstream>

#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

// What can be offered for a value, going by what the help calls it.
enum class Offer { nothing, files, folders, models, devices, shells };

constexpr const char* kShells = "bash fish zsh";
// The first column of a table, for any of the shells.
constexpr const char* kFirstColumn = "2>/dev/null | sed -e 1d -e 's/ .*//'";

struct Option {
  std::vector<std::string> names;  // with their dashes
  bool is_positional = false;
  bool takes_value = false;
  Offer offer = Offer::nothing;
  std::string help;
};

Offer offer_for(const std::string& value) {
  const std::map<std::string, Offer> offers = {{"FILE", Offer::files},     {"PATH", Offer::files},
                                               {"FOLDER", Offer::folders}, {"MODEL", Offer::models},
                                               {"DEVICE", Offer::devices}, {"SHELL", Offer::shells}};
  const auto found = offers.find(value);
  return found == offers.end() ? Offer::nothing : found->second;
}

std::vector<Option> options_of(const Command& command) {
  Flags flags;
  const Action owner = command.define(flags);
  flags.add({.names = "--help,-h", .help = "Print this help"});
  std::vector<Option> options;
  for (const Flag& flag : flags.all()) {
    Option option{.takes_value = !flag.value.empty(), .offer = offer_for(flag.value), .help = flag.help};
    std::istringstream names(flag.names);
    for (std::string name; std::getline(names, name, ',');) {
      if (name.starts_with('!')) name.erase(0, 1);
      option.is_positional |= !name.starts_with('-');
      if (name.starts_with('-')) option.names.push_back(name);
    }
    options.push_back(std::move(option));
  }
  return options;
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string zsh_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

std::string fish_quoted(std::string_view text) {
  return "'" + with_backslashes(text, R"(\')") + "'";
}

std::string bash_offer(Offer offer) {
  switch (offer) {
    case Offer::nothing: break;
    case Offer::files: return "compopt -o default";
    case Offer::folders: return "compopt -o dirnames";
    case Offer::models: return formatted(R"x(words=$("$1" list {}); compopt -o plusdirs)x", kFirstColumn);
    case Offer::devices: return formatted(R"x(words="auto $("$1" devices {})")x", kFirstColumn);
    case Offer::shells: return formatted("words='{}'", kShells);
  }
  return ":";
}

std::string bash_script(std::span<const Command> commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += formatted("{} ", command.name);
    cases += formatted("    {})\n      case $previous in\n", command.name);
    std::string flags;
    Offer positional = Offer::nothing;
    for (const Option& option : options_of(command)) {
      for (const std::string& name : option.names) {
        flags += name + " ";
        if (option.takes_value) cases += formatted("        {}) {} ;;\n", name, bash_offer(option.offer));
      }
      if (option.is_positional) positional = option.offer;
    }
    const std::string offer_flags = formatted("words='{}'", flags);
    cases += formatted("        *) if [[ $current == -* ]]; then {}; else {}; fi ;;\n      esac ;;\n",
                       offer_flags, positional == Offer::nothing ? offer_flags : bash_offer(positional));
  }
  return formatted(R"x(_scoria() {{
  local current=$2 previous=$3 words=
  [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  if ((COMP_CWORD == 1)); then words='{}--help --version'; else case ${{COMP_WORDS[1]}} in
{}  esac; fi
  COMPREPLY=()
  local word
  while read -r word; do
    [[ $word && $word == "$current"* ]] && COMPREPLY+=("$word")
  done <<<"${{words// /$'\n'}}"
  return 0
}}
complete -F _scoria scoria
)x",
                   names, cases);
}

std::string zsh_offer(Offer offer) {
  switch (offer) {
    case Offer::nothing: break;
    case Offer::files: return "_files";
    case Offer::folders: return "_files -/";
    case Offer::models: return "{_scoria_column list; _files -/}";
    case Offer::devices: return "{_scoria_column devices auto}";
    case Offer::shells: return formatted("({})", kShells);
  }
  return " ";
}

std::string zsh_script(std::span<const Command> commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += formatted("    {}\n", zsh_quoted(formatted("{}:{}", command.name, command.summary)));
    cases += formatted("    {}) _arguments", command.name);
    for (const Option& option : options_of(command)) {
      const std::string value = option.takes_value ? ":value:" + zsh_offer(option.offer) : "";
      for (const std::string& name : option.names) {
        const char* joint = option.takes_value && name.starts_with("--") ? "=" : "";
        const std::string help = with_backslashes(option.help, R"(\[]:)");
        cases += " \\\n      " + zsh_quoted(formatted("*{}{}[{}]{}", name, joint, help, value));
      }
      if (option.is_positional) cases += " \\\n      " + zsh_quoted(value);
    }
    cases += " ;;\n";
  }
  return formatted(R"x(#compdef scoria
_scoria_column() {{
  compadd -- $2 ${{(f)"$($program $1 {})"}}
}}
_scoria() {{
  local program=$words[1]
  local -a subcommands=(
{}  )
  if ((CURRENT == 2)); then _describe command subcommands; return; fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _scoria "$@"; else compdef _scoria scoria; fi
)x",
                   kFirstColumn, names, cases);
}

std::string fish_offer(Offer offer) {
  switch (offer) {
    case Offer::nothing: break;
    case Offer::files: return " -F";
    case Offer::folders: return " -fa '(__fish_complete_directories)'";
    case Offer::models: return " -fa '(__scoria_column list) (__fish_complete_directories)'";
    case Offer::devices: return " -fa 'auto (__scoria_column devices)'";
    case Offer::shells: return formatted(" -fa '{}'", kShells);
  }
  return " -f";
}

std::string fish_script(std::span<const Command> commands) {
  std::string script =
      formatted("function __scoria_column\n  scoria $argv {}\nend\ncomplete -c scoria -f\n", kFirstColumn);
  for (const Command& command : commands) {
    script += formatted("complete -c scoria -n __fish_use_subcommand -a {} -d {}\n", command.name,
                        fish_quoted(command.summary));
    const std::string start =
        formatted("complete -c scoria -n '__fish_seen_subcommand_from {}'", command.name);
    for (const Option& option : options_of(command)) {
      if (option.is_positional) script += start + fish_offer(option.offer) + "\n";
      for (const std::string& name : option.names) {
        script +=
            formatted("{} {} {}{} -d {}\n", start, name.starts_with("--") ? "-l" : "-s",
                      name.substr(name.find_first_not_of('-')),
                      option.takes_value ? " -r" + fish_offer(option.offer) : "", fish_quoted(option.help));
      }
    }
  }
  return script;
}

std::string script_for(const std::string& shell, std::span<const Command> commands) {
  if (shell == "bash") return bash_script(commands);
  if (shell == "zsh") return zsh_script(commands);
  if (shell == "fish") return fish_script(commands);
  fail(ErrorKind::invalid_argument, "the shell is {}; expected bash, zsh or fish", printable(shell));
}

}  // namespace

Action define_completions_for(std::span<const Command> commands, Flags& flags) {
  const auto shell = std::make_shared<std::string>();
  flags.text("shell", "SHELL", *shell, "bash, zsh or fish", /*required=*/true);
  return [shell, commands] { print(script_for(*shell, commands)); };
}

}  // namespace scoria::cli
