#pragma once

namespace scoria::cuda {

// SCORIA_CUDA changes these, for sweeps and for finding faults. Only `warpgroups` changes any bits.
struct Settings {
  int warpgroups = 1;        // use Hopper's product instructions
  int overlap = 1;           // let a kernel start before the last one ends, from sm_90 on
  int graphs = 1;            // 0 launches each kernel by itself
  int prefill_rows = 4096;   // in a step
  int deep_columns = 4096;   // from which a product for one row runs one block on each multiprocessor
  int batch_rows = 9;        // from which generated rows use warpgroups too
  int product_blocks = 2;    // for each multiprocessor, in other products of up to eight generated rows
  int attention_blocks = 4;  // likewise, in decode attention
  int prefetch_bytes = 0;    // of weights, that each block of a decode product asks into L2
  int shared_percent = 100;  // of L1 that is shared memory; kernels that differ in it cannot overlap
};

Settings settings_from_environment();

}  // namespace scoria::cuda
