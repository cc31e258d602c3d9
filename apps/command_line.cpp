// The only file that includes CLI11.
#include "apps/command_line.h"

#include <CLI/CLI.hpp>

#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

// Values go through each(), which sees them as they were typed: CLI11's conversions give "{}" a meaning.
void add_flag(CLI::App& app, const Flag& flag) {
  CLI::Option* option = flag.value.empty() ? app.add_flag(flag.names, flag.help)
                                           : app.add_option(flag.names, CLI::callback_t(), flag.help);
  option->type_name(flag.value)->required(flag.required)->take_all()->each(flag.read);
  if (flag.takes_several) option->allow_extra_args();
}

std::string names_of(std::span<const Command> commands) {
  std::string names;
  for (const Command& command : commands) names += (names.empty() ? "" : ", ") + std::string(command.name);
  return names;
}

// Last first, as CLI11 wants them. Left whole, `--stop=` would take the next argument for its value.
std::vector<std::string> reversed_arguments(int argc, const char* const* argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string argument = argv[i];
    if (argument.starts_with("--") && argument.find_first_of("= \n") == argument.size() - 1 &&
        argument.ends_with('=')) {
      argument.pop_back();
      arguments.emplace_back();
    }
    arguments.push_back(std::move(argument));
  }
  return arguments;
}

Action printing(std::string text) {
  return [text = std::move(text)] { print(text); };
}

}  // namespace

Action parse_command_line(std::span<const Command> commands, int argc, const char* const* argv) {
  CLI::App app("Runs language models from Hugging Face and MLX checkpoints.", "scoria");
  app.set_version_flag("--version", "scoria " SCORIA_VERSION, "Print the version");
  app.set_help_flag("--help,-h", "Print this help");
  app.require_subcommand(1);
  app.get_formatter()->column_width(34);
  app.get_formatter()->right_column_width(76);

  std::vector<Action> actions;
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    Flags flags;
    actions.push_back(command.define(flags));
    for (const Flag& flag : flags.all()) add_flag(subcommand, flag);
  }

  try {
    app.parse(reversed_arguments(argc, argv));
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::CallForVersion& version) {
    return printing(std::string(version.what()) + "\n");
  } catch (const CLI::ParseError& error) {
    if (app.get_subcommands().empty()) {
      fail(ErrorKind::invalid_argument, "{}; expected one of {}; see `scoria --help`",
           argc > 1 ? printable(argv[1]) + " is not a command" : "no command was given", names_of(commands));
    }
    // A misspelt flag explains a missing one, and so is the better thing to report.
    const std::vector<std::string> unknown = app.remaining(true);
    fail(ErrorKind::invalid_argument, "{}; see `scoria {} --help`",
         unknown.empty() ? error.what() : printable(unknown[0]) + " is not an argument of this command",
         app.get_subcommands()[0]->get_name());
  }
  const auto chosen = std::ranges::find_if(
      commands, [&](const Command& command) { return app.got_subcommand(command.name); });
  return actions[chosen - commands.begin()];
}

}  // namespace scoria::cli
