// What /health and /metrics say. Neither holds anything that a client sent.
#pragma once

#include <chrono>
#include <span>

#include "server/http/listener.h"
#include "server/serving/models.h"

namespace scoria::server {

// 200 unless the first model is still loading, a device has failed, a step has run past `stall_timeout`, or
// no model has a worker.
http::Response health_report(std::span<const ModelStatus> models, std::chrono::milliseconds stall_timeout);

http::Response metrics_report(const Models& served, const http::ListenerStatistics& listener);

}  // namespace scoria::server
