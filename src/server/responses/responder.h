#pragma once

#include <memory>
#include <string_view>

#include "server/responses/request.h"

namespace scoria::server::responses {

std::unique_ptr<Responder> make_responder(const Call& call, const ResponseRequest& request,
                                          std::string_view model);

}  // namespace scoria::server::responses
