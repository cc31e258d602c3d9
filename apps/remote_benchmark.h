// `benchmark --url`: the local benchmark's workload and measures, through /v1/completions.
#pragma once

#include <string>

#include "scoria/request.h"

namespace scoria::cli {

struct RemoteBenchmark {
  std::string url;
  std::string api_key;
  std::string model;  // empty is the first that the server lists
  SamplingOptions sampling;
  int prompt_tokens = 0;
  int generation_tokens = 0;
  int batch_size = 0;
  int trials = 0;
  int delay_seconds = 0;
  bool json = false;
};

void benchmark_server(const RemoteBenchmark& options);

}  // namespace scoria::cli
