// To add a command: write its file in this folder, declare it here and list it in main.cpp.
#pragma once

#include "apps/command_line.h"

namespace scoria::cli {

Action define_benchmark(Flags& flags);
Action define_chat(Flags& flags);
Action define_convert(Flags& flags);
Action define_devices(Flags& flags);
Action define_fleet(Flags& flags);
Action define_gateway(Flags& flags);
Action define_generate(Flags& flags);
Action define_hash(Flags& flags);
Action define_inspect(Flags& flags);
Action define_key(Flags& flags);
Action define_list(Flags& flags);
Action define_perplexity(Flags& flags);
Action define_pull(Flags& flags);
Action define_report(Flags& flags);
Action define_rm(Flags& flags);
Action define_serve(Flags& flags);
Action define_verify(Flags& flags);
Action define_worker(Flags& flags);

}  // namespace scoria::cli
