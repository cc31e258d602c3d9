#pragma once

#include <cstdint>
#include <functional>

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/remote.h"

namespace scoria::hub {

// How much of `file` is still to be downloaded.
int64_t missing_bytes(const CachedRepository& cache, const RemoteFile& file);

// Makes sure that the cache holds `file`'s blob. A blob gets its name only once it is verified and on disk;
// what a failure leaves behind is resumed by the next call.
void download_blob(Remote& remote, const CachedRepository& cache, const RemoteFile& file,
                   const std::function<void(const Progress&)>& on_progress);

}  // namespace scoria::hub
