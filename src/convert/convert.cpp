#include "convert/convert.h"

#include "base/error.h"
#include "base/system.h"
#include "convert/description.h"
#include "convert/formats.h"
#include "convert/plan.h"
#include "convert/shard_writer.h"
#include "convert/staged_folder.h"

namespace scoria::convert {

void check(const Options& options) {
  check_formats(options);
  StagedFolder::check_target(options.target);
}

Summary convert(const Options& options) {
  check(options);
  const Folder source(options.source);
  Plan plan = plan_tensors(source, options.text_only);
  const FloatType float_type = options.float_type.value_or(plan.float_type);
  choose_formats(options, float_type, plan);

  Summary summary;
  for (const Entry& entry : plan.entries) {
    const Matrix& matrix = *entry.matrix;
    summary.parameters += matrix.rows * matrix.columns;
    summary.parameters_by_format[to_string(matrix.format)] += matrix.rows * matrix.columns;
    summary.bytes += matrix.stored_bytes();
  }

  StagedFolder folder(options.target);
  folder.require_room(summary.bytes);
  copy_companion_files(source, folder);
  ThreadPool pool(options.threads > 0 ? options.threads : usable_cores());
  int64_t written = 0;
  summary.shards = write_shards(plan.entries, options.max_shard_bytes, folder, pool, [&](int64_t bytes) {
    if (options.on_progress) options.on_progress(written += bytes, summary.bytes);
  });
  // Last, so that what a killed process leaves behind does not load.
  folder.write("config.json", converted_config(source, plan, options, float_type));
  folder.commit();
  return summary;
}

}  // namespace scoria::convert
